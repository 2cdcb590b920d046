"""What each queue holds, and all else that the verdict on health rests on."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from queuety.admin.fleet import Capacity, Fleet
from queuety.db import server_status
from queuety.db.server_errors import Denied
from queuety.db.server_status import OldTransaction
from queuety.db.session import Session, utc_now
from queuety.features.dependencies import sql as dependants
from queuety.features.expiry import sql as expiry
from queuety.features.schedules.listing import Listing
from queuety.features.steps.earlier import awaited_transaction
from queuety.features.summaries import trends
from queuety.features.summaries.trends import Trend
from queuety.features.workflows.sql import runs
from queuety.jobs.registry import Registry
from queuety.jobs.sql import rows
from queuety.limits.sql import gates
from queuety.models import UNFINISHED, Closure, Closures, Reason, fold
from queuety.php import sql as php_sql
from queuety.scaling import backlog, rule
from queuety.scaling.rule import Backlog, Lane
from queuety.scaling.sql import attempts, counts, problems, workers
from queuety.scaling.sql.pool_reports import PoolReport

OLD_TRANSACTION_SECONDS = 60
LONG_WAIT_SECONDS = 300
FAILED_RUNS_COUNTED = 1000

_MOST_WAITS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class QueueStatus:
    """The jobs and workers of one queue, as `queuety status` shows them."""

    queue: str
    paused: bool
    ready: int
    blocked: dict[Reason, int]
    delayed: int
    waiting: int  # of those, the durable jobs that wait at a step
    running: int
    buried: int
    oldest_wait_seconds: float
    workers: int
    served: bool  # by a worker that takes jobs, a pool that starts one when needed, or lately PHP Queuety
    shared_with_php: bool  # both languages serve it
    php_idle_seconds: int | None  # since PHP Queuety last started a job in it
    capped: bool  # the ready and blocked counts are lower bounds
    unknown_handlers: dict[str, int]
    paused_handlers: list[str]
    paused_groups: list[str]  # of those that have a job waiting
    abandoned: int  # of those running: their worker is gone
    abandoned_seconds: int  # the longest
    stranded: int  # they wait for a job that is buried or gone
    bad_priority: int
    blocking: list[int]  # the buried jobs that later ones of their order keys wait for
    holding_up: list[int]  # the jobs in a backoff that they have waited for long
    # Of the workers that serve it, in whichever of their queues they use them.
    slots: int
    busy_slots: int
    held_slots: int  # they stay empty for lack of CPU or memory, or after a crash
    workers_short_of_cpu: int
    taking: int  # of its workers, those that are not draining
    pools_without_workers: int  # they are not draining either
    unpaused_wait_seconds: float  # the longest, apart from the jobs that a pause or a throttle holds
    expired: int  # those that have had no worker in time, and have none to cancel them
    lately_expired: int  # those that were cancelled for it in the last 15 minutes

    @property
    def has_work(self) -> bool:
        """Jobs that need a worker now, or as soon as their limit lets them start."""
        return bool(self.ready or self.abandoned or self.expired or self.blocked.keys() - {Reason.PAUSED})


@dataclass(frozen=True, slots=True)
class Problem:
    """An error that needs a person."""

    cause: str
    workers: list[str]  # those that report it; none if it keeps any worker from running
    queues: tuple[str, ...] = ()  # those that these workers take jobs from


@dataclass(frozen=True, slots=True)
class Overview:
    """The status of some queues, the capacity of their workers, and the problems that need your action."""

    at: datetime
    queues: list[QueueStatus]
    capacity: Capacity  # of the workers that serve them
    problems: list[Problem]
    old_transaction: OldTransaction | None
    transaction_waits: list[str]  # a sentence for each job that an open transaction has held up for long
    server_warnings: list[str]  # one for each guarantee that the server's set-up turns off
    schedule_problems: list[str]  # one for each schedule, or handler's schedules, that will not run
    pools: dict[str, PoolReport]  # what the operator says of those that serve them
    closures: list[Closure]  # of the handlers that start no job for a while, or until they are resumed
    trends: list[Trend]  # of the handlers that have had attempts lately
    unchecked: Sequence[str] = ()  # a sentence for each part of that which could not be read
    is_of_named_queues: bool = False
    failed_runs: int = 0  # of workflows, apart from those that have a buried step


def of_all(
    db: Session, fleet: Fleet, registry: Registry, only: Sequence[str], stale_timeout: float, *, brief: bool
) -> Overview:
    closures = gates.closures(db)
    queues = read(db, fleet, closures, only, stale_timeout, brief=brief)
    asked, schedule_problems, lately, unchecked = set(map(fold, only)), [], [], []
    try:
        schedule_problems = list(Listing(db, registry).problems())
        lately = _still_current(db, trends.trends(db), queues)
        lately = _of_queues(db, lately, fleet, only) if only else lately
    except Denied as error:
        unchecked.append(f"Schedules and handlers are not all checked: {error}")
    if len(queues) >= counts.MOST_QUEUES:
        unchecked.append(f"Only {counts.MOST_QUEUES:,} queues are checked; give tenants groups, not queues")
    return Overview(
        utc_now(db),
        queues,
        Capacity.of({worker for each in queues for worker in fleet.serving(each.queue)}),
        problems_of(db, fleet, queues),
        old_transaction(db),
        transaction_waits(db, queues),
        server_warnings(db),
        schedule_problems,
        {name: pool for name, pool in fleet.pools.items() if not only or asked & set(map(fold, pool.queues))},
        list(closures),
        lately,
        unchecked,
        bool(only),
        0 if only else _failed_runs(db),
    )


def _failed_runs(db: Session) -> int:
    with suppress(Denied):  # the operator's login needs no grant for workflows
        return runs.failed_with_no_burial(db, FAILED_RUNS_COUNTED)
    return 0


def _still_current(db: Session, found: Sequence[Trend], queues: Sequence[QueueStatus]) -> list[Trend]:
    """A handler that has not run for a while counts only while some of its jobs wait for a retry."""
    retried: set[str] = set()
    if any(each.last.failed and not each.recent.attempts for each in found):
        retried = {
            fold(name) for each in queues if each.delayed for name in counts.backing_off(db, each.queue)
        }
    return [each for each in found if each.recent.attempts or fold(each.handler) in retried]


def _of_queues(db: Session, found: Sequence[Trend], fleet: Fleet, only: Sequence[str]) -> list[Trend]:
    """Sums by handler do not tell the queue. So it leaves out those that are known to run only elsewhere."""
    elsewhere = set(map(fold, attempts.handlers_elsewhere(db, only)))
    return [
        each for each in found if fleet.may_run(each.handler, only) and fold(each.handler) not in elsewhere
    ]


def of_database(db: Session, stale_timeout: float) -> Overview:
    """For a process that has none of the app's code."""
    return of_all(db, Fleet.read(db, None), Registry.empty(db.tables), (), stale_timeout, brief=True)


def read(
    db: Session, fleet: Fleet, closures: Closures, only: Sequence[str], stale_timeout: float, *, brief: bool
) -> list[QueueStatus]:
    paused = closures.paused_queues
    pauses = [closure for closure in closures if closure.reason is Reason.PAUSED]
    stranded = {fold(queue): number for queue, number in dependants.stranded(db, counts.COUNTED).items()}
    names = only or [
        *paused,
        *(q for worker in fleet.living for q in worker.identity.queues),
        *counts.names(db),
    ]
    by_key = dict(sorted({fold(name): name for name in names}.items()))
    if not by_key:
        return []
    blocking, holding_up = counts.blocking(db, by_key), counts.holding_up(db, by_key, LONG_WAIT_SECONDS)
    expired = {fold(q): n for q, n in expiry.lately_expired(db, 60 * trends.RECENT_MINUTES, counts.COUNTED)}
    whole = backlog.BacklogReader(list(by_key.values()), stale_timeout=stale_timeout, brief=brief).read(db)
    lanes = defaultdict(list)
    for lane in whole.lanes:
        lanes[fold(lane.queue)].append(lane)
    handlers = [lane.handler for lane in whole.lanes] + [job.handler for job in whole.running]
    php_starts = php_sql.last_starts(db, handlers)
    found = []
    for key, queue in by_key.items():
        reading = replace(whole, queues=(queue,), lanes=tuple(lanes[key]))
        capacity = Capacity.of(fleet.serving(queue))
        php_idle, by_python = php_starts.get(key), fleet.serves(queue)
        by_php = php_idle is not None and php_idle < php_sql.LATELY_SECONDS
        # What the Python app knows says nothing of PHP's own queues.
        catalog = fleet.catalog(queue) if by_python or php_idle is None else None
        need = rule.demand(reading, catalog, 0)
        running = [job for job in reading.running if fold(job.queue) == key]
        rest = counts.at_rest(db, queue)
        unpaused = [lane for lane in reading.lanes if not _is_halted(lane, closures, whole)]
        is_deserted = not (by_python or by_php or reading.lanes)
        status = QueueStatus(
            queue=queue,
            paused=key in paused,
            ready=sum(lane.ready for lane in reading.lanes) - sum(need.blocked.values()),
            blocked=dict(need.blocked),
            delayed=rest.delayed,
            waiting=rest.waiting,
            running=sum(job.jobs for job in running),
            buried=rest.buried,
            oldest_wait_seconds=round(max((lane.oldest_seconds for lane in reading.lanes), default=0), 1),
            workers=capacity.workers,
            served=by_python or by_php,
            shared_with_php=by_python and by_php,
            php_idle_seconds=php_idle,
            capped=need.capped,
            unknown_handlers=dict(need.unknown),
            paused_handlers=sorted({each.handler for each in pauses if fold(each.queue or queue) == key}),
            paused_groups=sorted(
                {lane.limits.group or "" for lane in reading.lanes if _is_group_paused(lane, whole)}
            ),
            abandoned=sum(job.jobs for job in running if job.abandoned),
            abandoned_seconds=max((job.abandoned_seconds for job in running), default=0),
            stranded=stranded.get(key, 0),
            bad_priority=rest.bad_priority,
            blocking=blocking[key],
            holding_up=holding_up[key],
            slots=capacity.slots,
            busy_slots=capacity.busy_slots,
            held_slots=capacity.held_slots,
            workers_short_of_cpu=capacity.short_of_cpu,
            taking=Capacity.of(fleet.taking(queue)).workers,
            pools_without_workers=sum(
                each.identity.name in fleet.stuck and not each.load.draining for each in fleet.serving(queue)
            ),
            unpaused_wait_seconds=round(max((lane.oldest_seconds for lane in unpaused), default=0), 1),
            expired=counts.expired(db, queue) if is_deserted and key not in paused else 0,
            lately_expired=expired.get(key, 0),
        )
        found.append(status)
    return found


def _is_group_paused(lane: Lane, whole: Backlog) -> bool:
    return bool((group := lane.limits.group) and whole.group_states.of(lane.handler, group).concurrency == 0)


def _is_halted(lane: Lane, closures: Closures, whole: Backlog) -> bool:
    closure = closures.of(lane.queue, lane.limits.group, lane.handler)
    return bool(closure and closure.reason in (Reason.PAUSED, Reason.THROTTLE)) or _is_group_paused(
        lane, whole
    )


def old_transaction(db: Session) -> OldTransaction | None:
    """The one that has kept the server from purging for longest, if that is long enough to slow claims."""
    return server_status.oldest_transaction(db, OLD_TRANSACTION_SECONDS)


def server_warnings(db: Session) -> list[str]:
    """A sentence for each guarantee that the server's set-up turns off."""
    found = [
        f"The server has {name}={value}, so a power cut can lose jobs that were committed, and repeat those"
        " that were done; set it to 1"
        for name, value in server_status.unsafe_settings(db).items()
    ]
    if server_status.is_galera(db) and len(nodes := workers.servers(db)) > 1:
        found.append(
            f"Connections go to several Galera nodes ({', '.join(nodes)}), so limits are not exact;"
            " send them all to one node"
        )
    return found


def transaction_waits(db: Session, queues: Sequence[QueueStatus]) -> list[str]:
    """A sentence for each of some jobs in these queues that an open transaction has held up for long."""
    ids = counts.waiting_for_transactions(db)
    names = {fold(each.queue) for each in queues}
    jobs = [
        job for job in rows.read(db, sorted(ids)) if job.status in UNFINISHED and fold(job.queue) in names
    ]
    waits = ((job, awaited_transaction(db, job.id)) for job in jobs[:_MOST_WAITS_SHOWN])
    return [f"{job.queue}: job {job.id} {wait}" for job, wait in waits if wait]


def problems_of(db: Session, fleet: Fleet, queues: Sequence[QueueStatus]) -> list[Problem]:
    found = []
    for cause, names in problems.published(db).items():
        if any(each.identity.name in names for queue in queues for each in fleet.serving(queue.queue)):
            theirs = (q.queue for q in queues if any(w.identity.name in names for w in fleet.taking(q.queue)))
            found.append(Problem(cause, names, tuple(theirs)))
    # Workers that cannot write lose their leases, and cannot tell why.
    unattended = any((queue.ready or queue.running) and not queue.workers for queue in queues)
    if unattended and (refusal := problems.write_refusal(db)):
        found.append(Problem(refusal, []))
    return found
