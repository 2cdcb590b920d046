"""The maintainer: all that a pool does in the database apart from jobs. It runs no job's code."""

import itertools
import logging
import math
import threading
import time
from functools import partial
from typing import NamedTuple

from queuety.db import migrations
from queuety.db.primary import Switch
from queuety.db.server_errors import ReadOnly
from queuety.errors import DatabaseError, DatabaseUnavailable
from queuety.features.batches.progress import BatchFinisher
from queuety.features.dependencies.service import DependantReleaser
from queuety.features.encryption.keyring import KeyMissing
from queuety.features.expiry.service import Expirer
from queuety.features.follow_ups.service import FollowUpAdopter, UnknownJobBurier
from queuety.features.ordering import OrderKeyReleaser
from queuety.features.schedules import registration
from queuety.features.schedules.registration import Registrar, RowRestorer
from queuety.features.schedules.scheduler import SchedulePass, Scheduler
from queuety.features.schedules.stored.scheduler import StoredSchedulePass, StoredScheduler
from queuety.features.summaries import Summarizer
from queuety.jobs.feature import Settled
from queuety.jobs.relay import Relay
from queuety.jobs.sql import logs
from queuety.limits.locks import LockReleaser
from queuety.limits.sql import gates
from queuety.models import OUR_THREADS, Reason, fold
from queuety.php import sql as php_sql
from queuety.pool.context import Mode, PoolContext
from queuety.pool.maintenance.chore_probe import ChoreProbe
from queuety.pool.maintenance.crashes import CrashHandler, PrefetchBreaker
from queuety.pool.maintenance.election import Election, Role
from queuety.pool.maintenance.heartbeat import Heartbeat
from queuety.pool.maintenance.queue_watcher import QueueWatcher
from queuety.pool.maintenance.recovery import OrphanReturner, Recoverer
from queuety.pool.maintenance.retention import cleaners
from queuety.pool.maintenance.service_loop import Duties, ServiceLoop
from queuety.pool.maintenance.sizing import PoolSizer
from queuety.pool.reporting import report
from queuety.scaling.sql import catalogs, pool_reports
from queuety.service import Service

log = logging.getLogger("queuety")

# How long a flush spends on each service's backlog before it gets to its jobs.
_CATCH_UP_SECONDS = 2
_ROOM_SECONDS = 0.25


class Maintainer:
    """It has three threads, so that no chore delays the heartbeat, or a crash's recovery."""

    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._flags = context.flags
        self._election = Election(context)
        self._heartbeat = Heartbeat(context, self._election)
        self._crashes = CrashHandler(context)
        self._plan = plan = _plan(context)
        self._probe = probe = ChoreProbe(context, self._election, [*plan.urgent, *plan.chores])
        self._urgent = {self._crashes: None, PrefetchBreaker(context): None, **plan.urgent}
        self._chores = {probe: None, **plan.chores}
        self._stopped = threading.Event()

    def open(self) -> None:
        """Make first contact. Only a worker that is to stay waits for a database that is away."""
        outage, switch = self._context.database.outage(), Switch()
        while not (self._flags.open or self._flags.draining):
            try:
                self._prepare()
            except DatabaseUnavailable as error:
                if self._context.options.mode is Mode.SERVE:
                    time.sleep(outage.note(error))
                elif isinstance(error, ReadOnly) and (pause := switch.pause()):
                    time.sleep(pause)
                else:
                    raise
            else:
                self._flags.open = True

    def keep(self) -> None:
        """Until the pool closes. From here on no answer of the database ends the worker."""
        heartbeat, chores = threads = [
            threading.Thread(target=target, name=f"{OUR_THREADS}{name}", daemon=True)
            for name, target in (("heartbeat", self._heartbeat.keep), ("chores", self._do_chores))
        ]
        for thread in threads:
            thread.start()
        loop = self._loop()
        while not self._flags.closing and all(thread.is_alive() for thread in threads):
            time.sleep(loop.run_due(self._urgent))
        self._heartbeat.stop()
        self._stopped.set()
        heartbeat.join()
        if self._flags.closing and self._flags.open:
            self._leave()
        chores.join()
        self._context.database.close()

    def _do_chores(self) -> None:
        """The probe is due twice a second, so a role that has been won is soon taken up."""
        loop, election, pause = self._loop(), self._election, 0.0
        while not self._stopped.wait(pause):
            election.busy_since = time.monotonic()
            pause = loop.run_due(self._chores)
            election.busy_since = math.inf

    def _loop(self) -> ServiceLoop:
        return ServiceLoop(self._context, self._election, self._probe)

    def _prepare(self) -> None:
        context, who = self._context, self._context.identity
        serves = context.options.mode is Mode.SERVE
        if context.options.migrate:
            migrations.migrate(context.database, take_over=False)
        migrations.require(context.database)
        if warning := context.database.run(php_sql.zone_warning):
            log.warning("%s", warning)
        if serves and who.pool:
            self._await_room()
        if serves:
            self._heartbeat.beat()  # recovery goes by the timestamp that this updates
            key = who.template or who.name
            context.database.run(lambda db: catalogs.publish(db, key, who.pool, context.catalog))
            log.info("worker %s serves %s", who.name, ", ".join(who.queues))
        context.database.run(lambda db: catalogs.remember_encrypted(db, context.catalog))
        # This may be a release that has raised a limit, or removed it.
        context.database.run(lambda db: gates.reopen_limits(db, context.catalog.handlers))
        self._loop().catch_up(self._plan.opening, 0 if serves else _CATCH_UP_SECONDS)
        self._heartbeat.beat()

    def _await_room(self) -> None:
        """Until then the pod has this one connection, and is not Ready."""
        has_room = partial(pool_reports.has_room, who=self._context.identity)
        for looks in itertools.count():
            if self._flags.draining or self._context.database.run(has_room):
                return
            if not looks:
                log.info("waiting to start, since the pool's other pods have all of its connections")
            time.sleep(_ROOM_SECONDS)

    def _leave(self) -> None:
        try:
            self._crashes.step()
            self._context.database.transact(self._heartbeat.leave)
        except DatabaseError as error:
            log.warning("%s (what this worker still holds is recovered when its lease ends)", error)


class _Plan(NamedTuple):
    opening: Duties  # before the first claim
    urgent: Duties  # from then on, beside crash recovery
    chores: Duties  # from then on, on a thread of their own


def _plan(context: PoolContext) -> _Plan:
    options, database, counters = context.options, context.database, context.maintenance_counters
    registry = context.registry
    order_keys, relayed = OrderKeyReleaser(database), partial(_after_relay, context)
    enabling: Duties = {
        ProfileReader(context): None,
        Relay(database, relayed, lambda: counters.count_deferral(Reason.TRANSACTION)): Role.TABLES,
        Expirer(database, options.queues, lambda settled: report(context, settled, counters)): Role.APP,
        DependantReleaser(database, lambda: not context.flags.open): Role.TABLES,
        LockReleaser(database): Role.TABLES,
        order_keys: Role.TABLES,
        BatchFinisher(database, counters.count_batch): Role.TABLES,
    }
    if (patience := registry.adapter.pool_defaults().patience_with_unknown) is not None:
        burier = UnknownJobBurier(database, options.queues, context.types, patience, relayed)
        enabling = {**enabling, burier: Role.APP}
    for handler in {job.follow_up for job in registry.own if job.follow_up}:
        adopter = FollowUpAdopter(database, options.queues, context.types, handler)
        enabling = {**enabling, adopter: Role.APP}
    contents = registration.contents_of(registry.schedules.values(), registry.keyring)
    if len(contents) < len(registry.schedules):
        context.show_problem(f"the schedules of encrypted jobs do not run: {KeyMissing()}", math.inf)
    scheduler: Duties = {Scheduler(database, contents, registry.keyring): Role.APP} if contents else {}
    scheduler = {**scheduler, StoredScheduler(database, registry, context.show_problem): Role.APP}
    orphans: Duties = {OrphanReturner(context): None}
    if options.mode is Mode.ONCE:
        return _Plan(enabling, orphans, enabling)
    recovery: Duties = {Recoverer(context): Role.APP}
    tidying: Duties = {Summarizer(database): Role.TABLES, **cleaners(context)}
    if options.mode is Mode.FLUSH:
        # A flush that went on with the schedules with no time limit might never end.
        chores = {**enabling, **scheduler} if options.max_time else enabling
        passes = (
            SchedulePass(database, contents, registry.keyring),
            StoredSchedulePass(database, registry, context.show_problem),
        )
        return _Plan({**recovery, **enabling, **dict.fromkeys(passes), **tidying}, orphans, chores)
    scheduling: Duties = {Registrar(database, contents): None, **scheduler}
    sizing: Duties = {PoolSizer(context): None} if options.least < options.most else {}
    return _Plan(
        opening={**recovery, **enabling, **scheduling},
        urgent={**orphans, **recovery, QueueWatcher(context, order_keys): None},
        chores={**enabling, **scheduling, **sizing, RowRestorer(database, contents): Role.APP, **tidying},
    )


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
