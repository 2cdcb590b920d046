"""One run of the benchmarks: its options, the servers that its scenarios share, and stages on them."""

import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import servers
from benchmarks.harness.stage import ROOT, URL, Site, Stage
from queuety.db import migrations
from queuety.db.embedded import EmbeddedServer
from support import release
from support.clusters import Pair

PEERS_PYTHON = ROOT / ".venv/peers/bin/python"
DJANGO_PYTHON = ROOT / ".venv/django-peer/bin/python"


@dataclass(frozen=True, slots=True)
class Options:
    quick: bool
    rounds: int
    peers: bool
    mysql: Path | None
    plot: Path | None
    settings: Mapping[str, str]  # QUEUETY_* variables for our workers


class Lab:
    def __init__(self, options: Options, resources: ExitStack) -> None:
        self.options = options
        self.servers: dict[str, EmbeddedServer] = {}
        self._resources = resources
        self._folder = resources.enter_context(scratch_folder())

    def scaled(self, full: int, *, quick: int) -> int:
        return quick if self.options.quick else full

    @contextmanager
    def site(self, *, on_mysql: bool = False) -> Iterator[Site]:
        with scratch_folder() as folder, _schema(self._server(on_mysql=on_mysql)) as url:
            with closing(servers.database(url)) as database:
                migrations.migrate(database, take_over=False)
            with closing(database.connect()) as db:
                yield Site(folder, {**self.options.settings, URL: url}, db)

    @contextmanager
    def replicated_site(self) -> Iterator[tuple[Site, Pair]]:
        """On a primary of its own, with a binary log and a replica. They do not flush to disk."""
        with (
            scratch_folder() as folder,
            Pair(folder) as pair,
            closing(servers.database(pair.url)) as database,
        ):
            migrations.migrate(database, take_over=False)
            with closing(database.connect()) as db:
                yield Site(folder, {**self.options.settings, URL: pair.shop_url}, db), pair

    def mysql_site(self) -> AbstractContextManager[Site]:
        return self.site(on_mysql=True)

    @contextmanager
    def released_site(self, commit: str = release.COMMIT, *, on_mysql: bool = False) -> Iterator[Site]:
        """Its programs run a release's code, on tables that the release has made."""
        with (
            scratch_folder() as folder,
            _schema(self._server(on_mysql=on_mysql)) as url,
            closing(servers.database(url).connect()) as db,
        ):
            code = str(self._unpacked(commit) / "worker")
            site = Site(folder, {**self.options.settings, URL: url, "PYTHONPATH": code}, db)
            site.output("queuety", "migrate")
            yield site

    @contextmanager
    def sql_peer(self) -> Iterator[Stage]:
        with scratch_folder() as folder, _schema(self._server(on_mysql=False)) as url:
            yield Stage(folder, PEERS_PYTHON, {"BENCH_URL": url})

    @contextmanager
    def django_stage(self, variables: Mapping[str, str]) -> Iterator[Stage]:
        with scratch_folder() as folder, _schema(self._server(on_mysql=False)) as url:
            yield Stage(folder, DJANGO_PYTHON, {**self.options.settings, **variables, "BENCH_URL": url})

    @contextmanager
    def redis_peer(self) -> Iterator[Stage]:
        with scratch_folder() as folder, servers.redis(folder) as url:
            yield Stage(folder, PEERS_PYTHON, {"BENCH_URL": url})

    def _unpacked(self, commit: str) -> Path:
        folder = self._folder / commit
        return folder if folder.exists() else release.unpack(folder, commit)

    def _server(self, *, on_mysql: bool) -> EmbeddedServer:
        """Started on first use."""
        name, program = ("MySQL", self.options.mysql) if on_mysql else ("MariaDB", None)
        if name not in self.servers:
            folder = self._folder / name
            server = servers.mysql(folder, program) if program else servers.mariadb(folder)
            self.servers[name] = self._resources.enter_context(server)
        return self.servers[name]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Beside the code, because the system's temporary folder may be in memory, where a flush is free."""
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as folder:
        yield Path(folder)


@contextmanager
def _schema(server: EmbeddedServer) -> Iterator[str]:
    name = f"bench_{secrets.token_hex(4)}"
    with closing(servers.database(server.url).connect()) as db:
        db.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{server.url.rpartition('/')[0]}/{name}"
        finally:
            db.execute(f"DROP DATABASE {name}")
