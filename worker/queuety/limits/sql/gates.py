"""Gates: a row for each shared limit. Whoever holds the row's lock may count, decide and take.

Groups, budgets, rates, throttles and locks all pass through here, which makes them exact across pods.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec import Struct

from queuety.db.session import (
    NOW,
    PRECISELY_NOW,
    Session,
    delete_by_key,
    later,
    marks,
    packed,
    seconds_between,
    unpack,
)
from queuety.jobs.sql.conditions import PENDING
from queuety.lazy import hashlib
from queuety.models import Closure, Closures, Pace, Reason, fold

_FIRST_IN_LINE_SECONDS = 5
# Closures that no release of an app can have lifted.
_NOT_IN_CODE = (Reason.PAUSED, Reason.LOCK, Reason.RECEIVER, Reason.NEWER_RELEASE)
_TOUCH = f"touched_at = IF(touched_at < {NOW} - INTERVAL 30 SECOND, {NOW}, touched_at)"
_PAGE = 500


class FirstInLine(Struct, frozen=True):
    """A job that waits for room in a budget."""

    id: int
    priority: int
    position: tuple[int, int]
    cost: int


def for_group(group: str) -> str:
    return f"group:{group}"


def for_queue(queue: str) -> str:
    return f"queue:{queue}"


def for_key(reason: Reason, key: str) -> str:
    """Hashed, so that keys of any length and script stay apart."""
    return f"{reason}:{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()}"


def for_group_rate(group: str, window: float) -> str:
    """Not hashed, so that the server takes the same spellings for one group as it does everywhere else."""
    return f"{Reason.RATE}:{window!r}:{group}"


def is_group_rate(gate: str) -> bool:
    return gate.startswith(f"{Reason.RATE}:") and gate.count(":") > 1


def reason_of(gate: str) -> Reason:
    """For a gate made by `for_key`. A newer release may close one for a reason of its own."""
    return Reason.__members__.get(gate.partition(":")[0].upper(), Reason.NEWER_RELEASE)


def hold(db: Session, *gates: str) -> None:
    """Lock the gates until the transaction ends. Mostly this writes nothing, so the commit is free."""
    if gates:
        # Groups and queues come last: a worker frees its locks and rates before it fetches.
        in_order = sorted(gates, key=lambda gate: (gate.startswith((for_group(""), for_queue(""))), gate))
        db.defer(f"INSERT {_new(db, gates)} ON DUPLICATE KEY UPDATE {_TOUCH}", in_order)


def try_hold(db: Session, gates: Sequence[str]) -> set[str]:
    """Lock those of the gates that nobody holds, and return them. Of two spellings of one, the first."""
    return hold_new(db, gates, hold_existing(db, gates)())


def hold_existing(db: Session, gates: Sequence[str]) -> Callable[[], set[str]]:
    """The first half of `try_hold`. It is deferred, so what the gates guard is read in its round trip."""
    return _find(db, gates, "FOR UPDATE SKIP LOCKED")


def hold_new(db: Session, gates: Sequence[str], held: set[str]) -> set[str]:
    """The second half: it makes those that have no row yet. Returns all that are held."""
    if others := [gate for gate in gates if gate not in held]:
        taken = _find(db, others)()
        if new := sorted(gate for gate in others if gate not in taken):
            if db.execute(f"INSERT IGNORE {_new(db, new)}", new) == len(new):
                return held.union(new)
            return hold_existing(db, gates)()
    return held


def _new(db: Session, gates: Sequence[str]) -> str:
    return f"INTO {db.tables.gates} (name, touched_at) VALUES {','.join([f'(%s, {NOW})'] * len(gates))}"


def _find(db: Session, gates: Sequence[str], locking: str = "") -> Callable[[], set[str]]:
    # The server says which name each row matches, since only it knows its collation.
    read = db.defer_rows(
        f"SELECT FIELD(name, {marks(gates)}) FROM {db.tables.gates} FORCE INDEX (PRIMARY)"
        f" WHERE name IN ({marks(gates)}) {locking}",
        [*gates, *gates],
    )
    return lambda: {gates[number - 1] for (number,) in read.get()}


def set_pace(db: Session, gate: str, handler: str, pace: Pace) -> None:
    """Tell the operator how fast the handler's jobs can pass this gate, which must be held."""
    db.defer(
        f"UPDATE {db.tables.gates} SET {_TOUCH}, handler = %s, capacity = %s, window_seconds = %s"
        " WHERE name = %s",
        (handler, pace.capacity, pace.window, gate),
    )


def close(
    db: Session,
    gate: str,
    handler: str,
    seconds: float,
    *,
    queue: str | None = None,
    group: str | None = None,
) -> None:
    """Close the handler's lanes: all, or those of one queue or group. The gate must be held."""
    db.defer(
        f"UPDATE {db.tables.gates} SET handler = %s, closed_queue = %s, closed_group = %s,"
        f" closed_until = {later(seconds)} WHERE name = %s",
        (handler, queue, group, gate),
    )


def reopen(db: Session, *gates: str) -> None:
    """It also takes their locks."""
    if gates:
        db.defer(f"INSERT {_new(db, gates)} ON DUPLICATE KEY UPDATE closed_until = NULL", sorted(gates))


def reopen_limits(db: Session, handlers: Collection[str]) -> None:
    """Let these folded handlers try their limits again. The first refusal closes them anew."""
    rows = db.rows(
        f"SELECT name, handler FROM {db.tables.gates} FORCE INDEX (idx_closed) WHERE closed_until > {NOW}"
    )
    for gate, handler in rows:
        if reason_of(gate) not in _NOT_IN_CODE and fold(handler) in handlers:
            reopen(db, gate)


def closures(db: Session) -> Closures:
    """Also those of paused queues, so that a claim learns of both in one query."""
    return defer_closures(db)()


def defer_closures(db: Session) -> Callable[[], Closures]:
    closure = f"name, handler, {seconds_between(PRECISELY_NOW, 'closed_until')}, closed_queue, closed_group"
    read = db.defer_rows(
        f"SELECT {packed(closure)} FROM {db.tables.gates} FORCE INDEX (idx_closed)"
        f" WHERE closed_until > {PRECISELY_NOW}"
        # PHP may have made that table, in any collation.
        f" UNION ALL SELECT {packed('NULL, CONVERT(queue USING utf8mb4) COLLATE utf8mb4_unicode_ci')}"
        f" FROM {db.tables.queue_states} WHERE paused"
    )
    return lambda: _closures([unpack(row) for (row,) in read.get()])


def _closures(rows: Sequence[list[Any]]) -> Closures:
    return Closures(
        [Closure(name, reason_of(gate), *rest) for gate, name, *rest in rows if gate and name],
        paused_queues=[name for gate, name, *_ in rows if not gate],
    )


def paces(db: Session) -> dict[str, list[Pace]]:
    """By folded handler name."""
    found: dict[str, list[Pace]] = {}
    for _, handler, pace in paced(db):
        found.setdefault(fold(handler), []).append(pace)
    return found


def paced(db: Session) -> list[tuple[str, str, Pace]]:
    """Gates with their handlers. One that the handler's latest job did not pass is no longer in its code."""
    rows = db.rows(
        f"SELECT name, g.handler, capacity, window_seconds FROM {db.tables.gates} g"
        " WHERE g.handler IS NOT NULL AND capacity IS NOT NULL"
        " AND touched_at + INTERVAL 1 MINUTE >= COALESCE(("
        "  SELECT created_at - INTERVAL COALESCE(duration_ms, 86400000) DIV 1000 SECOND"
        f"  FROM {db.tables.logs} l FORCE INDEX (idx_handler)"
        "  WHERE l.handler = g.handler ORDER BY l.id DESC LIMIT 1"
        " ), touched_at)"
    )
    return [(gate, handler, Pace(capacity, window)) for gate, handler, capacity, window in rows]


def first_in_line(db: Session, gates: Sequence[str]) -> Callable[[], dict[str, FirstInLine]]:
    """For each of the gates where a job waits for room in a budget. The read is deferred."""
    read = db.defer_rows(
        f"SELECT FIELD(g.name, {marks(gates)}), j.priority, j.available_at + 0, j.id, j.cost_units"
        f" FROM {db.tables.gates} g STRAIGHT_JOIN {db.tables.jobs} j ON j.id = g.turn_job"
        f" WHERE g.name IN ({marks(gates)}) AND g.turn_until > {PRECISELY_NOW} AND j.status = {PENDING}",
        [*gates, *gates],
    )
    return lambda: {
        gates[n - 1]: FirstInLine(job_id, priority, (int(ready_at), job_id), cost)
        for n, priority, ready_at, job_id, cost in read.get()
    }


def put_first_in_line(db: Session, gate: str, job_id: int) -> None:
    """That lapses when no worker asks for that job any more."""
    db.defer(
        f"UPDATE {db.tables.gates} SET turn_job = %s, turn_until = {later(_FIRST_IN_LINE_SECONDS)}"
        f" WHERE name = %s AND NOT (turn_job <=> %s AND turn_until > {later(_FIRST_IN_LINE_SECONDS - 1)})",
        (job_id, gate, job_id),
    )


def forget_lapsed(db: Session) -> bool:
    """Starts and holds that have run out, decayed throttles and unused gates. True if there may be more."""
    deleted = [
        db.execute(f"DELETE FROM {table} WHERE {condition} LIMIT {_PAGE}")
        for table, condition in (
            # A moment's grace, in which a job that has just begun may still correct its start.
            (db.tables.rate_starts, f"expires_at < {later(-1)}"),
            (db.tables.rate_holds, f"held_until < {later(-1)}"),
            (db.tables.locks, f"gate IS NOT NULL AND job_id IS NULL AND expires_at < {NOW}"),
        )
    ]
    # An app's open transaction may hold the gate of a pause.
    unused = db.rows(
        f"SELECT name FROM {db.tables.gates}"
        f" WHERE touched_at < {NOW} - INTERVAL 10 MINUTE AND COALESCE(closed_until < {NOW}, 1)"
        # A handler's pace is kept for the operator, across quiet nights and weekends.
        f" AND (capacity IS NULL OR touched_at < {NOW} - INTERVAL 40 DAY)"
        f" LIMIT {_PAGE} FOR UPDATE SKIP LOCKED"
    )
    for gate in unused:
        db.defer(f"{delete_by_key(db.tables.gates)} WHERE name = %s", gate)
    return _PAGE in (*deleted, len(unused))
