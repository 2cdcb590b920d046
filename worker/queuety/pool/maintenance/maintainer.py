"""The maintainer: all that a pool does in the database apart from jobs. It runs no job's code."""

import logging
import threading
import time
from functools import partial

from queuety.db import migrations
from queuety.db.outage import Outage
from queuety.errors import DatabaseError, DatabaseUnavailable
from queuety.features.batches.progress import BatchFinisher
from queuety.features.dependencies.service import DependantReleaser
from queuety.features.expiry.service import Expirer
from queuety.features.ordering import OrderKeyReleaser
from queuety.features.schedules.scheduler import Scheduler
from queuety.features.summaries import Summarizer
from queuety.jobs.feature import Settled
from queuety.jobs.relay import Relay
from queuety.jobs.sql import logs
from queuety.limits.locks import LockReleaser
from queuety.limits.sql import gates
from queuety.models import Reason, fold
from queuety.php import sql as php_sql
from queuety.pool.context import Mode, PoolContext
from queuety.pool.maintenance.chore_probe import ChoreProbe
from queuety.pool.maintenance.crashes import CrashHandler, PrefetchBreaker
from queuety.pool.maintenance.heartbeat import Heartbeat
from queuety.pool.maintenance.queue_watcher import QueueWatcher
from queuety.pool.maintenance.recovery import OrphanReturner, Recoverer
from queuety.pool.maintenance.retention import cleaners
from queuety.pool.maintenance.sizing import PoolSizer
from queuety.pool.reporting import report
from queuety.scaling.sql import catalogs
from queuety.service import Service

log = logging.getLogger("queuety")

# How long a flush spends on each service's backlog before it gets to its jobs.
_CATCH_UP_SECONDS = 2
# Services that are due this soon run in the same pass, which spares an idle pool a wake-up.
_EARLY_SECONDS = 0.05


class Maintainer:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._flags = context.flags
        self._heartbeat = Heartbeat(context)
        self._crashes = CrashHandler(context)
        self._opening, continual = _services(context)
        continual = [OrphanReturner(context), *continual]
        self._probe = ChoreProbe(context, continual)
        urgent = [self._crashes, PrefetchBreaker(context)]
        self._services = [*urgent, self._probe, *continual]
        self._outages: dict[Service, Outage] = {}
        for service in (*self._opening, *self._services):
            self._outages[service] = Outage(context.shared.problems, peers=self._outages.values())

    def open(self) -> None:
        """Make first contact. Only a worker that is to stay waits for a database that is away."""
        outage = self._context.database.outage()
        while not (self._flags.open or self._flags.draining):
            try:
                self._prepare()
            except DatabaseUnavailable as error:
                if self._context.options.mode is not Mode.SERVE:
                    raise
                time.sleep(outage.note(error))
            else:
                self._flags.open = True

    def keep(self) -> None:
        """Until the pool closes. From here on no answer of the database ends the worker."""
        heartbeat = threading.Thread(target=self._heartbeat.keep, name="queuety-heartbeat", daemon=True)
        heartbeat.start()
        while not self._flags.closing and heartbeat.is_alive():
            self._pass()
            time.sleep(max(min(service.due for service in self._services) - time.monotonic(), 0))
        self._heartbeat.stop()
        heartbeat.join()
        if self._flags.closing and self._flags.open:
            self._leave()
        self._context.database.close()

    def _pass(self) -> None:
        for service in self._services:
            if time.monotonic() >= service.due - min(_EARLY_SECONDS, service.interval / 2):
                self._run(service)

    def _run(self, service: Service) -> bool:
        """Returns whether it has more to do at once. Whatever it raises, the other services go on."""
        name, outage = type(service).__name__, self._outages[service]
        try:
            if self._probe.rules_out(service):
                service.due, more = self._probe.holds_until, False
            else:
                more = service.run()
        except Exception as error:
            serves = self._context.options.mode is Mode.SERVE
            if not self._flags.open and isinstance(error, DatabaseUnavailable if serves else DatabaseError):
                raise  # the start waits for the database, or a flush ends with the error
            self._flags.chore_errors += not isinstance(error, DatabaseUnavailable)
            service.due = time.monotonic() + outage.note(error, f"the maintenance task {name}")
            return False
        outage.end(f"the maintenance task {name} works again")
        return more

    def _catch_up(self, seconds_each: float) -> None:
        for service in self._opening:
            until = time.monotonic() + seconds_each
            while self._run(service) and time.monotonic() < until:
                pass

    def _prepare(self) -> None:
        context, who = self._context, self._context.identity
        serves = context.options.mode is Mode.SERVE
        if context.options.migrate:
            migrations.migrate(context.database, take_over=False)
        migrations.require(context.database)
        if warning := context.database.run(php_sql.zone_warning):
            log.warning("%s", warning)
        if serves:
            self._heartbeat.beat()  # recovery goes by the timestamp that this updates
            key = who.template or who.name
            context.database.run(lambda db: catalogs.publish(db, key, who.pool, context.catalog))
            log.info("worker %s serves %s", who.name, ", ".join(who.queues))
        # This may be a release that has raised a limit, or removed it.
        context.database.run(lambda db: gates.reopen_limits(db, context.catalog.handlers))
        self._catch_up(0 if serves else _CATCH_UP_SECONDS)
        self._heartbeat.beat()

    def _leave(self) -> None:
        try:
            self._crashes.step()
            self._context.database.transact(self._heartbeat.leave)
        except DatabaseError as error:
            log.warning("%s (what this worker still holds is recovered when its lease ends)", error)


def _services(context: PoolContext) -> tuple[list[Service], list[Service]]:
    """Those that run before the first claim, and those that run from then on."""
    options, database, counters = context.options, context.database, context.maintenance_counters
    order_keys = OrderKeyReleaser(database)
    enabling = [
        ProfileReader(context),
        Relay(database, partial(_after_relay, context), lambda: counters.count_deferral(Reason.TRANSACTION)),
        Expirer(database, options.queues, lambda settled: report(context, settled, counters)),
        DependantReleaser(database, lambda: not context.flags.open),
        LockReleaser(database),
        order_keys,
        BatchFinisher(database, counters.count_batch),
    ]
    recoverer, scheduler = Recoverer(context), Scheduler(database, context.registry.schedules.values())
    if options.mode is Mode.ONCE:
        return enabling, enabling
    if options.mode is Mode.FLUSH:
        # A flush that went on with the schedules with no time limit might never end.
        continual = [*enabling, scheduler] if options.max_time else enabling
        return [recoverer, *enabling, scheduler, Summarizer(database), *cleaners(context)], continual
    opening = [recoverer, *enabling, scheduler]
    sizing = [PoolSizer(context)] if options.least < options.most else []
    tidying = [Summarizer(database), *cleaners(context)]
    return opening, [*opening, *tidying, *sizing, QueueWatcher(context, order_keys)]


def _after_relay(context: PoolContext, settled: list[Settled]) -> None:
    report(context, settled, context.maintenance_counters)
    context.shared.wakeup.set()  # it may have made jobs ready


class ProfileReader(Service):
    """Reads what each handler's recent attempts took, in all pools."""

    def __init__(self, context: PoolContext) -> None:
        self.interval = context.settings.resource_profile_ttl
        self._context = context

    def step(self) -> None:
        names = [job.name for job in self._context.jobs]
        window = self._context.settings.resource_profile_window_minutes * 60
        profiles = self._context.database.run(lambda db: logs.profiles(db, names, window))
        for number, name in enumerate(names):
            self._context.shared.set_profile(number, profiles.get(fold(name)))
