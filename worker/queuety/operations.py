"""What the command line and the dashboard do to an app, beyond `app.jobs` and its siblings."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module

from queuety import checks
from queuety.admin.chosen import Chosen
from queuety.admin.limits import SharedLimits
from queuety.admin.notes import Notes
from queuety.admin.pools import Pools
from queuety.admin.search import Search
from queuety.app import Queuety
from queuety.db import migrations
from queuety.db.address import DEV_URL_FILE, Address
from queuety.db.database import Database
from queuety.db.embedded import EmbeddedServer
from queuety.db.paging import sweep_all
from queuety.db.server_errors import Denied
from queuety.features.encryption import rotation
from queuety.features.schedules.editor import ScheduleEditor
from queuety.features.summaries.history import History
from queuety.features.summaries.sql import error_groups
from queuety.features.webhooks.control import Webhooks
from queuety.features.workflows.listing import Runs
from queuety.jobs.adapter import PoolDefaults
from queuety.jobs.feature import Settled
from queuety.jobs.retention import SWEEPS
from queuety.jobs.sql import retention
from queuety.jobs.sql.retention import Scope
from queuety.models import fold
from queuety.php import sql as php_sql
from queuety.pool.context import PoolContext, PoolOptions
from queuety.pool.maintenance import recovery
from queuety.scaling.sql import catalogs

_DAY = 86400
_IMPORTED_ON_USE = ("db.connection", "admin.jobs", "features.durable.waits", "features.workflows.control")


@dataclass(frozen=True, slots=True)
class Migrated:
    tables: str  # which, and where
    applied: list[int]
    warning: str | None


@dataclass(frozen=True, slots=True)
class Purged:
    jobs: int
    runs: int
    log_rows: int


class Operations:
    def __init__(self, app: Queuety) -> None:
        self.settings = app._settings
        self.schedules = ScheduleEditor(app._transactions, app._registry, app._request)
        self.webhooks = Webhooks(lambda: app._database)
        self.runs = Runs(lambda: app._database, app._registry.keyring)
        self.search = Search(lambda: app._database)
        self.chosen = Chosen(lambda: app._database, app._changer)
        self.notes = Notes(lambda: app._database)
        self.history = History(lambda: app._database)
        self.limits = SharedLimits(lambda: app._database, app._catalog)
        self.pools = Pools(lambda: app._database)
        self.has_frameworks_database = app._has_frameworks_database
        self._app = app

    @property
    def pool_defaults(self) -> PoolDefaults:
        return self._app._registry.adapter.pool_defaults()

    @property
    def queues_of_jobs(self) -> list[str]:
        """All that the app's definitions name, its schedules included."""
        scheduled = (schedule.make_job().queue for schedule in self._app._registry.schedules.values())
        by_name: dict[str, str] = {}
        for queue in (*self._app._queue_names(), *scheduled, *sorted(self._app._dispatcher.named_queues)):
            by_name.setdefault(fold(queue), queue)
        return list(by_name.values())

    def migrate(self, *, take_over: bool = True) -> Migrated:
        database = self._app._database
        applied = migrations.migrate(database, take_over=take_over)
        return Migrated(
            f"{database.prefix}* in {database.address}", applied, database.run(php_sql.zone_warning)
        )

    def recover(self) -> list[Settled]:
        migrations.require(self._app._database)
        return recovery.recover(self._app._database, self.settings, self._app._registry, by_uptime=True)

    def reencrypt(self) -> rotation.Rotation:
        migrations.require(self._app._database)
        return rotation.reencrypt(self._app._database, self._app._registry.keyring)

    def is_encrypted(self, handler: str) -> bool:
        """For a job that the app may lack, by what its workers have published."""
        if not self._app._registry.find(handler := checks.handler(handler)):
            with suppress(Denied):  # a producer's login
                published = self._app._database.run(lambda db: catalogs.handler(db, handler))
                return bool(published and published.is_encrypted)
        return False

    def purge(self, older_than: float | None, logs_older_than: float | None) -> Purged:
        """An age that is not given is that of the settings, where 0 keeps rows for ever."""
        database, deleted = self._app._database, Counter[str]()
        migrations.require(database)  # or it would stop halfway
        if (age := _age(older_than, self.settings.retention_days)) is not None:
            deleted.update({name: sweep_all(database, sweep(Scope(age))) for name, sweep in SWEEPS.items()})
        if (age := _age(logs_older_than, self.settings.log_retention_days)) is not None:
            deleted["logs"] = sweep_all(database, retention.logs(Scope(age)))
            for sweep in error_groups.ended_burials, error_groups.old_groups(age):
                sweep_all(database, sweep)
        return Purged(deleted["completed"] + deleted["cancelled"], deleted["runs"], deleted["logs"])

    @contextmanager
    def private_database(self) -> Iterator[str]:
        """Serve one from this directory, with its tables. Yields a sentence on where it is."""
        with EmbeddedServer(DEV_URL_FILE.parent) as server:
            address = Address.parse(server.url)
            with closing(Database(address, self.settings.table_prefix)) as database:
                migrations.migrate(database, take_over=False)
            yield f"the database is at {address}, and its URL is in {DEV_URL_FILE}"

    def pool(self, options: PoolOptions) -> PoolContext:
        """Call it last before the workers are forked, to whom the app's open connections are of no use."""
        self._app._registry.adapter.on_pool_start(options.queues, options.most, options.concurrency)
        self._app._database.close()
        for name in _IMPORTED_ON_USE:  # here once, and not anew by each worker
            import_module(f"queuety.{name}")
        self._app._registry.keyring.load()
        return self._app._context(options)


def _age(given: float | None, days: float) -> float | None:
    return days * _DAY or None if given is None else given
