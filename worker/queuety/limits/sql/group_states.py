"""Reading the state of groups, with no lock, and noting the lanes that their rates hold.

A worker reads a group's state with each of its rows. So it costs no statement, however many groups are held.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from queuety.db import collation
from queuety.db.session import PRECISELY_NOW, Session, delete_by_key, later, seconds_between
from queuety.limits.group_state import PLAIN, GroupState, GroupStates, Hold
from queuety.models import Pace, fold

# Each as one text, which the two servers hand on alike.
_OVERRIDE = "CONCAT_WS(',', COALESCE(o.concurrency, ''), o.rate_starts, o.rate_seconds)"
_HOLD = (
    "CONCAT_WS(',', h.source, h.rate_starts, h.rate_seconds,"
    f" {seconds_between(PRECISELY_NOW, 'h.held_until')}, {seconds_between('h.refused_at', PRECISELY_NOW)})"
)
_IS_HELD = f"h.held_until > {PRECISELY_NOW}"
_MOST_OF_ANY = 1000


def column(db: Session) -> str:
    """SQL for that of a row `j`, for `decode`."""
    state = _state(db.tables.limit_overrides, db.tables.rate_holds, "j.concurrency_group", "j.handler")
    return f"IF(j.concurrency_group IS NULL, NULL, {state})"


@lru_cache(maxsize=8)
def _state(overrides: str, holds: str, group: str, handler: str) -> str:
    return (
        f"CONCAT_WS(';', COALESCE((SELECT {_OVERRIDE} FROM {overrides} o"
        f" WHERE o.concurrency_group = {group}), ''),"
        f" (SELECT GROUP_CONCAT({_HOLD} SEPARATOR ';') FROM {holds} h FORCE INDEX (idx_group)"
        f" WHERE h.concurrency_group = {group} AND h.handler = {handler} AND {_IS_HELD}))"
    )


def decode(text: str) -> GroupState:
    if not text:
        return PLAIN
    override, *holds = text.split(";")
    concurrency, *rate = override.split(",")
    return GroupState(
        int(concurrency) if concurrency else None, _pace(*rate) if rate else None, tuple(map(_hold, holds))
    )


def _hold(text: str) -> Hold:
    source, starts, seconds, left, age = text.split(",")
    return Hold(source, _pace(starts, seconds), float(left), float(age))


def _pace(starts: str, seconds: str) -> Pace:
    return Pace(int(starts), float(seconds))


def of_lane(db: Session, handler: str, group: str) -> GroupState:
    state = _state(db.tables.limit_overrides, db.tables.rate_holds, "%s", "%s")
    return decode(db.rows(f"SELECT {state}", (group, group, handler))[0][0])


def following(db: Session, handler: str, group: str, count: int) -> dict[str, GroupState]:
    """Of some of the groups after this one that have a hold or an override."""
    overrides, holds = db.tables.limit_overrides, db.tables.rate_holds
    onwards = f"concurrency_group > %s ORDER BY concurrency_group LIMIT {count:d}"
    rows = db.rows(
        f"SELECT g.concurrency_group, {_state(overrides, holds, 'g.concurrency_group', '%s')} FROM ("
        f" (SELECT concurrency_group FROM {holds} FORCE INDEX (idx_group) WHERE {onwards})"
        f" UNION (SELECT concurrency_group FROM {overrides} FORCE INDEX (PRIMARY) WHERE {onwards})"
        f" ORDER BY concurrency_group LIMIT {count:d}) g",
        (handler, group, group),
    )
    return {name: decode(text) for name, text in rows}


def read(db: Session, groups: Collection[str], *, or_any: bool = False) -> GroupStates:
    """Of these groups, and with `or_any` of a page of the others too."""
    ranges = ["concurrency_group IN %s"] * bool(groups) + [f"TRUE LIMIT {_MOST_OF_ANY}"] * or_any
    sources = (
        f"NULL, {_OVERRIDE} FROM {db.tables.limit_overrides} o WHERE",
        f"handler, {_HOLD} FROM {db.tables.rate_holds} h WHERE {_IS_HELD} AND",
    )
    parts = [f"(SELECT concurrency_group, {source} {each})" for each in ranges for source in sources]
    args = [tuple(groups)] * len(sources) if groups else []
    rows = db.rows(" UNION ALL ".join(parts), args) if parts else ()
    keys = collation.keys(db, [*groups, *(row[0] for row in rows)]) if rows else {}
    spellings, overrides, holds = defaultdict(set), {}, defaultdict(list)
    for name, key in keys.items():
        spellings[key].add(fold(name))
    for group, handler, text in rows:
        for name in spellings[keys[group]]:
            if handler is None:
                overrides[name] = decode(text)
            else:
                holds[name, fold(handler)].append(_hold(text))
    return GroupStates(overrides, holds)


def hold(db: Session, gate: str, handler: str, group: str, why: Hold) -> None:
    """The rate's gate must be held."""
    db.defer(
        f"INSERT INTO {db.tables.rate_holds} (gate, handler, concurrency_group, source, rate_starts,"
        " rate_seconds, refused_at, held_until)"
        f" VALUES (%s, %s, %s, %s, %s, %s, {PRECISELY_NOW}, {later(why.seconds_left)})"
        " ON DUPLICATE KEY UPDATE source = VALUES(source), rate_starts = VALUES(rate_starts),"
        " refused_at = VALUES(refused_at), held_until = VALUES(held_until)",
        (gate, handler, group, str(why.source), why.rate.capacity, why.rate.window),
    )


def release(db: Session, gates: Iterable[str]) -> None:
    """These rates may have room sooner than their holds say. Their gates must be held."""
    for gate in sorted(gates):
        db.defer(f"{delete_by_key(db.tables.rate_holds)} WHERE gate = %s", (gate,))
