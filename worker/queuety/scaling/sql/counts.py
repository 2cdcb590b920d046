"""Counts of jobs: for each queue as a whole, those that run, and which parts of a reading can find any."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from queuety.db.server_errors import Denied
from queuety.db.session import NOW, PRECISELY_NOW, Session, id_list, later, marks
from queuety.features.batches.sql import batches
from queuety.features.dependencies import sql as dependants
from queuety.features.ordering import sql as order_keys
from queuety.features.schedules.stored import sql as stored_schedules
from queuety.features.steps import sql as steps
from queuety.jobs.sql import conditions, lanes, outbox
from queuety.jobs.sql.conditions import BURIED, KNOWN_PRIORITY, PENDING, PROCESSING, UNKNOWN_PRIORITY
from queuety.limits.sql import pauses
from queuety.models import fold
from queuety.scaling.rule import Running
from queuety.scaling.sql.lane_counts import is_upcoming

MOST_QUEUES = 1000
_LONG_WAIT_SECONDS = 10
_MOST_READY_ELSEWHERE = 200
_BURIED = f"status = {BURIED}"
_NOT_DUE = f"status = {PENDING} AND {KNOWN_PRIORITY} AND available_at > {NOW}"
COUNTED = 10_000  # counts stop here, in each queue


@dataclass(frozen=True, slots=True)
class Present:
    upcoming: bool = True
    schedules: bool = True
    dependants: bool = True
    order_keys: bool = True
    batches: bool = True
    outbox: bool = True
    stored_schedules: bool = True


def present(db: Session, queues: Sequence[str], lead: float) -> Present:
    """One statement that says which parts of a reading can find anything."""
    columns = _parts(db, queues, lead, is_upcoming(lead))
    try:
        return Present(*map(bool, db.rows(f"SELECT {', '.join(columns)}", [*queues] * 3)[0]))
    except Denied:  # the operator scales without some of these grants
        return Present()


def is_quiet(db: Session, queues: Sequence[str], lead: float) -> bool:
    """One statement that says whether a reading would find nothing at all. It keeps an idle pool cheap."""
    due = f"status = {PENDING} AND {KNOWN_PRIORITY} AND available_at <= {later(lead)}"
    parts = _parts(db, queues, lead, f"({due} OR status = {PROCESSING})")
    try:
        return not db.rows(f"SELECT {' OR '.join(parts)}", [*queues] * 3)[0][0]
    except Denied:
        return False


def _parts(db: Session, queues: Sequence[str], lead: float, of_jobs: str) -> tuple[str, ...]:
    """SQL for each field of `Present`. It takes the queues three times."""
    tables, served = db.tables, f"queue IN ({marks(queues)})"

    def any_of(*sources: str) -> str:
        return " OR ".join(f"EXISTS (SELECT 1 FROM {source})" for source in sources)

    return (
        any_of(f"{tables.jobs} FORCE INDEX (idx_order) WHERE {served} AND {of_jobs}"),
        any_of(f"{tables.timetable} WHERE {served} AND next_at <= {later(lead)} AND NOT paused"),
        any_of(*dependants.any_waiting(db)),
        any_of(*order_keys.any_in_use(db)),
        any_of(*batches.any_unfinished(db)),
        any_of(outbox.wakes(db, queues)),
        any_of(stored_schedules.any_due(db, lead)),
    )


@dataclass(frozen=True, slots=True)
class AtRest:
    """The jobs of a queue that are neither ready nor running. Each count stops at COUNTED."""

    delayed: int  # also those that wait for another job
    waiting: int  # of those, the durable jobs that wait at a step
    buried: int
    bad_priority: int  # written by another program, and outside what any worker claims


def names(db: Session, most: int = MOST_QUEUES) -> list[str]:
    """Every queue that has a row, by one index seek each.

    From the end, since a queue's part of the index starts with the dead entries of jobs that have run.
    """
    found: list[str] = []
    while len(found) < most:
        rows = db.rows(
            f"SELECT queue FROM {db.tables.jobs} FORCE INDEX (idx_order)"
            f" {'WHERE queue < %s' if found else ''} ORDER BY queue DESC LIMIT 1",
            found[-1:],
        )
        if not rows:
            break
        found.append(rows[0][0])
    return found[::-1]


def at_rest(db: Session, queue: str) -> AtRest:
    # Where the index has all the columns that it needs, MariaDB runs on past the end of a range until it
    # meets a live entry. So the ranges count a column from outside the index.
    counts = (
        _count(db, _NOT_DUE, "attempts"),
        _count(db, _NOT_DUE, "waits_for"),
        _count(db, _BURIED),
        _count(db, f"status = {PENDING} AND {UNKNOWN_PRIORITY}", "attempts"),
    )
    return AtRest(*db.rows(f"SELECT {', '.join(counts)}", (queue,) * len(counts))[0])


def backing_off(db: Session, queue: str) -> list[str]:
    """The handlers of which a job has failed, and waits for its next attempt."""
    rows = db.rows(
        f"SELECT DISTINCT handler FROM (SELECT handler, attempts FROM {db.tables.jobs}"
        f" FORCE INDEX (idx_order) WHERE queue = %s AND {_NOT_DUE} LIMIT {COUNTED}) capped WHERE attempts",
        (queue,),
    )
    return [handler for (handler,) in rows]


def expired(db: Session, queue: str) -> int:
    """Those that have not been cancelled yet."""
    has_expired = f"status = {PENDING} AND {KNOWN_PRIORITY} AND available_at <= {NOW} AND expires_at <= {NOW}"
    return int(
        db.rows(f"SELECT {_count(db, has_expired, 'attempts', _MOST_READY_ELSEWHERE)}", (queue,))[0][0]
    )


def buried_and_waiting(db: Session, queue: str) -> tuple[int, int]:
    rows = db.rows(f"SELECT {_count(db, _BURIED)}, {_count(db, _NOT_DUE, 'waits_for')}", (queue, queue))
    return int(rows[0][0]), int(rows[0][1])


def blocking(db: Session, queues: Iterable[str]) -> dict[str, list[int]]:
    """By folded queue, the buried jobs that later ones of their order keys wait for."""
    return _holders(queues, lambda: order_keys.blocked(db, COUNTED))


def holding_up(db: Session, queues: Iterable[str], seconds: int) -> dict[str, list[int]]:
    """Likewise, the jobs in a backoff that they have waited for so long."""
    return _holders(queues, lambda: order_keys.behind_retries(db, seconds, COUNTED))


def _holders(queues: Iterable[str], read: Callable[[], list[tuple[str, int]]]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {fold(queue): [] for queue in queues}
    with suppress(Denied):  # this login has no grant for order keys
        for queue, job_id in read():
            found.get(fold(queue), []).append(job_id)
    return found


def waiting_for_transactions(db: Session) -> set[int]:
    """Some of the jobs that wait for a transaction which stays open, to start or to save their results."""
    return {*steps.long_waits(db, _LONG_WAIT_SECONDS), *outbox.old_results(db, _LONG_WAIT_SECONDS)}


def held_by_transactions(db: Session, queues: Sequence[str]) -> int:
    with suppress(Denied):  # the operator scales without this grant
        if ids := waiting_for_transactions(db):
            where = f"id IN ({id_list(ids)}) AND queue IN %s AND status IN ({PENDING}, {PROCESSING})"
            return int(
                db.rows(f"SELECT COUNT(*) FROM {db.tables.jobs} WHERE {where}", (tuple(queues),))[0][0]
            )
    return 0


def ready_elsewhere(db: Session, served: Iterable[str]) -> dict[str, int]:
    """The ready jobs of each queue that is neither among these nor paused, counted up to a page."""
    passed_over = {*map(fold, served), *pauses.paused(db)}
    ready = f"SELECT {_count(db, lanes.READY, cap=_MOST_READY_ELSEWHERE)}"
    counts = {queue: db.rows(ready, (queue,))[0][0] for queue in names(db) if fold(queue) not in passed_over}
    return {queue: count for queue, count in counts.items() if count}


def _count(db: Session, condition: str, column: str = "id", cap: int = COUNTED) -> str:
    """SQL that takes the queue as its argument."""
    return (
        f"(SELECT COUNT({column}) FROM (SELECT {column} FROM {db.tables.jobs} FORCE INDEX (idx_order)"
        f" WHERE queue = %s AND {condition} LIMIT {cap:d}) capped)"
    )


def running(db: Session, stale_timeout: float) -> tuple[Running, ...]:
    """No row shows whether a prefetched job has started. They take the pool's other busy slots, or one."""
    rows = db.rows(
        "SELECT queue, handler, concurrency_group, owner, COUNT(*), SUM(prefetched), SUM(cost_units),"
        f" abandoned, abandoned * TIMESTAMPDIFF(SECOND, MIN(alive_at), {PRECISELY_NOW}), MAX(busy_slots)"
        " FROM (SELECT queue, handler, concurrency_group, cost_units, busy_slots,"
        "  IF(claim_attempt = attempts, COALESCE(w.lease_until, reserved_at), reserved_at) AS alive_at,"
        "  IF(claim_attempt = attempts, claimed_by, NULL) AS owner,"
        "  claim_attempt <=> attempts AND claim_batched AS prefetched,"
        f"  IF(claim_attempt = attempts, COALESCE(w.lease_until <= {PRECISELY_NOW}, 1),"
        f"   {conditions.NOT_PHPS_OWN} AND COALESCE(reserved_at < {later(-stale_timeout)}, 1)) AS abandoned"
        f" FROM {db.tables.jobs} j FORCE INDEX (idx_status_completed)"
        f" LEFT JOIN {db.tables.workers} w ON w.name = j.claimed_by WHERE status = {PROCESSING}"
        ") claimed GROUP BY queue, handler, concurrency_group, owner, abandoned"
    )
    single = Counter[str]()
    for _, _, _, owner, jobs, prefetched, *_ in rows:
        single[owner] += jobs - int(prefetched)
    found, slots_left = [], {owner: max((busy or 0) - single[owner], 1) for _, _, _, owner, *_, busy in rows}
    for queue, handler, group, owner, jobs, prefetched, cost, abandoned, seconds, _ in rows:
        slots_left[owner] -= (started := min(int(prefetched), slots_left[owner]))
        slots = jobs - int(prefetched) + started
        found.append(
            Running(queue, handler, group, owner, jobs, slots, int(cost), bool(abandoned), seconds or 0)
        )
    return tuple(found)
