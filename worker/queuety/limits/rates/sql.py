"""A sliding window of starts: one row for each start, which counts until it expires.

The starts of a gate are numbered. A limit of N has room for the next start when the Nth last has expired,
so a check reads only as many rows as it hands out. All of this needs the gate to be held.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from queuety.db.session import PRECISELY_NOW, Session, delete_by_key, id_list, later, micros, seconds_between

_COUNTS = f"expires_at > {PRECISELY_NOW}"


class Demand(Struct, frozen=True):
    gate: str
    most: int
    starts: int


class Window(Struct, frozen=True):
    last: int  # the position of the latest start
    counted: int  # exact where the demand would pass the limit, and otherwise an upper bound
    opens_in: float | None = None  # until the next start expires, where `counted` is exact


class Start(Struct, frozen=True):
    gate: str
    token: int
    position: int
    counts_for: float


def windows(db: Session, demands: Sequence[Demand]) -> list[Window]:
    of_gate = f"FROM {db.tables.rate_starts} FORCE INDEX (idx_position) WHERE gate = %s"
    rows = db.rows(
        " UNION ALL ".join(
            f"SELECT {n}, (SELECT MIN(position) {of_gate}), (SELECT MAX(position) {of_gate}),"
            # A start that was stored in format 1 has no number, and counts until it expires.
            f" COUNT(*), {seconds_between(PRECISELY_NOW, 'MIN(expires_at)')}"
            f" {of_gate} AND position IS NULL AND {_COUNTS}"
            for n in range(len(demands))
        ),
        [demand.gate for demand in demands for _ in range(3)],
    )
    found, tight, unnumbered = {}, {}, {}
    for n, first, last, unnumbered[n], opens_in in rows:
        kept = last - first + 1 if last else 0
        found[n] = Window(last or 0, kept + unnumbered[n], opens_in)
        if kept and found[n].counted + demands[n].starts > demands[n].most:
            oldest = last - demands[n].most + 1
            tight[n] = oldest, min(oldest + demands[n].starts + unnumbered[n] - 1, last)
    firsts = _first_counted(db, {n: (demands[n].gate, *span) for n, span in tight.items()})
    for n, (_, last_read) in tight.items():
        position, left = firsts.get(n, (last_read + 1, None))
        waits = [wait for wait in (left, found[n].opens_in) if wait is not None]
        counted = found[n].last - position + 1 + unnumbered[n]
        found[n] = Window(found[n].last, counted, min(waits, default=None))
    return [found[n] for n in range(len(demands))]


def _first_counted(db: Session, spans: Mapping[int, tuple[str, int, int]]) -> dict[int, tuple[int, float]]:
    """In each span of a gate's positions, the first start that still counts, and for how long."""
    if not spans:
        return {}
    rows = db.rows(
        " UNION ALL ".join(
            f"(SELECT {n}, position, {seconds_between(PRECISELY_NOW, 'expires_at')}"
            f" FROM {db.tables.rate_starts} FORCE INDEX (idx_position) WHERE gate = %s"
            f" AND position BETWEEN {max(low, 0):d} AND {max(high, 0):d} AND {_COUNTS}"
            " ORDER BY position LIMIT 1)"
            for n, (_, low, high) in spans.items()
        ),
        [gate for gate, _, _ in spans.values()],
    )
    return {n: (position, float(left)) for n, position, left in rows}


def count(db: Session, starts: Sequence[Start]) -> None:
    if starts:
        rows = ",".join(f"(%s,{s.token:d},{s.position:d},{later(s.counts_for)})" for s in starts)
        db.defer(
            f"INSERT INTO {db.tables.rate_starts} (gate, claim_token, position, expires_at) VALUES {rows}",
            [start.gate for start in starts],
        )


def shorten(db: Session, gate: str, counts_for: Mapping[int, float]) -> None:
    """Let the starts of these tokens count no longer than so many more seconds."""
    left = " ".join(f"WHEN {token:d} THEN {micros(seconds):d}" for token, seconds in counts_for.items())
    db.defer(
        f"UPDATE {db.tables.rate_starts} FORCE INDEX (PRIMARY) SET expires_at = LEAST(expires_at,"
        f" {PRECISELY_NOW} + INTERVAL CASE claim_token {left} END MICROSECOND)"
        f" WHERE gate = %s AND claim_token IN ({id_list(counts_for)})",
        (gate,),
    )


def give_back(db: Session, starts: Collection[tuple[str, int]]) -> None:
    """Drop the starts of these gates and tokens. The later ones move up, so that no gap is counted."""
    if not starts:
        return
    table = db.tables.rate_starts
    rows = db.rows(
        f"SELECT gate, claim_token, position FROM {table} FORCE INDEX (PRIMARY)"
        f" WHERE {' OR '.join(['gate = %s AND claim_token = %s'] * len(starts))} ORDER BY gate, position",
        [arg for start in starts for arg in start],
    )
    # The latest first, since a group's gate may come in several spellings, and so in several parts.
    for gate, found in reversed([(gate, list(found)) for gate, found in groupby(rows, itemgetter(0))]):
        _, tokens, gaps = zip(*found, strict=True)
        db.defer(f"{delete_by_key(table)} WHERE gate = %s AND claim_token IN ({id_list(tokens)})", (gate,))
        db.defer(
            f"UPDATE {table} FORCE INDEX (idx_position)"
            f" SET position = position - (INTERVAL(position, {id_list(gaps)}))"
            f" WHERE gate = %s AND position > {gaps[0]:d}",
            (gate,),
        )
