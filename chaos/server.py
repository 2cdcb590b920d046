"""The run's own database server, with durable commits, and the ways to break it."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from chaos.records import FaultKind
from chaos.sql import Sql
from queuety.errors import DatabaseError
from support import servers

_OPTIONS = ("--skip-log-bin", "--innodb-file-per-table=0", "--table-open-cache-instances=1")
_HANDLES = 60  # more than the run has connections


class Server:
    def __init__(self, directory: Path, program: Path | None) -> None:
        self._server = servers.durable(directory, *_OPTIONS, program=program)

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            admin, self.url = self._start(resources)
            self.sql = Sql(admin)
            resources.callback(self.sql.database.close)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def fail_over(self, fault: FaultKind) -> None:
        raise NotImplementedError(f"one server alone has no {fault}")

    def _start(self, resources: ExitStack) -> tuple[str, str]:
        """Returns the URL of the run's own login, and that of the app's, which `read_only` binds."""
        sql = Sql(resources.enter_context(self._server).url)
        self._port, password = sql.database.address.port, sql.database.address.password
        sql("CREATE USER shop@'127.0.0.1' IDENTIFIED BY %s", password)
        sql("GRANT ALL ON queuety.* TO shop@'127.0.0.1'")
        sql.database.close()
        return self._server.url, f"mysql://shop:{password}@127.0.0.1:{self._port}/queuety"

    def kill_connections(self) -> None:
        self._open_tables_with_triggers()
        for (connection,) in self.sql("SELECT id FROM information_schema.processlist WHERE user = 'shop'"):
            with suppress(DatabaseError):  # it has ended by itself
                self.sql("KILL %s", connection)

    def _open_tables_with_triggers(self) -> None:
        """Leave a handle in the server's cache for every connection.

        MariaDB parses a table's triggers for each new handle. With connections killed just after a restart,
        it has been seen to keep a handle whose parse had failed, and to refuse writes with a syntax error.
        """
        for table in ("queuety_jobs", "queuety_workers", "queuety_checkpoints"):
            self.sql(f"SELECT 1 FROM {', '.join(f'{table} t{n}' for n in range(_HANDLES))} WHERE FALSE")

    @contextmanager
    def read_only(self) -> Iterator[None]:
        with closing(self.sql.database.connect()) as session:
            session.execute("SET GLOBAL read_only = 1")
            yield
            session.execute("SET GLOBAL read_only = 0")

    @contextmanager
    def down(self, *, killed: bool) -> Iterator[None]:
        if killed and self._server.process:
            self._server.process.kill()
        self._server.stop()
        with socket.socket() as placeholder:  # or the kernel might hand the port to another program
            placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            placeholder.bind(("127.0.0.1", self._port))
            yield
            self._server.start()

    def fit_brake(self, handler: str) -> None:
        """Call it after the ledger is made, so that a claim's time is noted before the claim is held."""
        self.sql(
            "CREATE TRIGGER chaos_brake AFTER UPDATE ON queuety_jobs FOR EACH ROW"
            " IF NEW.handler = %s AND NEW.status = 'processing' AND OLD.status = 'pending' THEN"
            " DO GET_LOCK('brake', 60), RELEASE_LOCK('brake'); END IF",
            handler,
        )

    @contextmanager
    def braking(self) -> Iterator[None]:
        """Hold that handler's claims at the worst moment: admitted, and not yet seen by anyone else."""
        with closing(self.sql.database.connect()) as session:
            session.rows("SELECT GET_LOCK('brake', 60)")
            yield

    def claims_held_up(self, group: str) -> int:
        """By the brake, or behind it at the group's gate, whose row the held claim may have just made."""
        return self.sql.count(
            "information_schema.processlist WHERE state = 'User lock' OR info LIKE %s",
            f"INSERT %INTO `queuety_gates`%group:{group}%",
        )
