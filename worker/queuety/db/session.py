"""The few calls that the SQL modules need of a connection, and the pieces of SQL that they share."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import compress
from typing import Any, Protocol, Self

import msgspec
from msgspec import Struct

Row = tuple[Any, ...]
Args = Sequence[object]

# Times come from the server and are UTC whatever the zone of server or session.
NOW = "UTC_TIMESTAMP()"
PRECISELY_NOW = "UTC_TIMESTAMP(6)"


def micros(seconds: float) -> int:
    return round(seconds * 1_000_000)


def later(seconds: float) -> str:
    """SQL for the moment `seconds` from now, or before now if negative."""
    return f"({PRECISELY_NOW} + INTERVAL {micros(seconds):d} MICROSECOND)"


def timestamp(moment: datetime) -> str:
    """SQL for a moment in UTC."""
    return f"TIMESTAMP '{moment:%Y-%m-%d %H:%M:%S.%f}'"


def binary(text: str | None) -> str:
    """SQL for the bytes of a text, which survive a caller's connection in any character set."""
    return "NULL" if text is None else f"X'{text.encode().hex()}'"


def text(value: str | None) -> str:
    """As `binary`, for a column of text."""
    return f"CONVERT({binary(value)} USING utf8mb4)"


def literal(value: str) -> str:
    """As `text`, to compare a column with. It takes that column's collation."""
    return f"_utf8mb4 {binary(value)}"


def starts_with(column: str, prefix: str) -> str:
    """LIKE's range in an index may end short of the characters past U+FFFF, which all sort as one."""
    return f"({_like(column, '', prefix)} OR {_like(column, '', prefix + chr(0x10000))})"


def contains(column: str, part: str) -> str:
    return _like(column, "%", part)


def _like(column: str, start: str, words: str) -> str:
    pattern = start + re.sub("[!%_]", r"!\g<0>", words) + "%"
    return f"{column} LIKE {literal(pattern)} ESCAPE '!'"


def whole_second(moment: str) -> str:
    """Rounded down: left to itself MySQL would round to the nearest, and MariaDB down."""
    return f"({moment} - INTERVAL MICROSECOND({moment}) MICROSECOND)"


def seconds_between(start: str, end: str) -> str:
    return f"TIMESTAMPDIFF(MICROSECOND, {start}, {end}) / 1e6"


def id_list(ids: Iterable[int]) -> str:
    return ",".join(map(int.__repr__, ids))  # refuses all but numbers


def marks(values: Sized) -> str:
    return ",".join(["%s"] * len(values))


def all_given(tests: Mapping[str, object]) -> tuple[str, Args]:
    """A condition and its arguments, from those of the one-argument tests that have a value."""
    given = {test: value for test, value in tests.items() if value}
    return " AND ".join(given) or "TRUE", tuple(given.values())


def packed(columns: str) -> str:
    """Several columns as one, for `unpack`. On the job path the driver's cost for each column dominates."""
    return f"JSON_ARRAY({columns})"


def unpack(column: str) -> list[Any]:
    values: list[Any] = msgspec.json.decode(column)
    return values


def by_ids(
    table: str, ids: Iterable[int], key: str = "id", index: str = "PRIMARY", *, optional: bool = False
) -> str:
    """A FROM clause that reads just these rows, as `j`. If `optional`, a missing one is its id as `wanted`.

    For `IN` the server may scan the table, and then waits for each row of a caller's open transaction.
    """
    listed = f"JSON_TABLE('[{id_list(ids)}]', '$[*]' COLUMNS (wanted BIGINT UNSIGNED PATH '$')) listed"
    # MySQL refuses a locking read that names JSON_TABLE itself. The LIMIT keeps it in its subquery.
    wanted = f"(SELECT wanted FROM {listed} LIMIT {2**31}) ids"
    join = "LEFT JOIN" if optional else "STRAIGHT_JOIN"
    return f"{wanted} {join} {table} j FORCE INDEX ({index}) ON j.{key} = wanted"


def delete_by_key(table: str) -> str:
    """For a condition that equals the primary key, or its start. It rules the same scan out."""
    return f"DELETE {table} FROM {table} FORCE INDEX (PRIMARY)"


class Tables(Struct, frozen=True):
    """Quoted table names."""

    migrations: str
    jobs: str
    logs: str
    locks: str
    queue_states: str
    webhooks: str
    batches: str
    workers: str
    witness: str
    catalogs: str
    gates: str
    rate_starts: str
    lock_waiters: str
    unique_keys: str
    flow_runs: str
    flow_states: str
    flow_parts: str
    flow_signals: str
    timetable: str
    job_tags: str
    expiries: str
    order_keys: str
    order_waiters: str
    turns: str
    job_batches: str
    batch_members: str
    batch_counts: str
    batch_cancels: str
    checkpoints: str
    pool_reports: str
    log_position: str
    minute_sums: str
    handler_sums: str
    error_groups: str
    burials: str
    outbox: str
    transaction_waits: str
    stopping_jobs: str
    leaders: str
    sweeps: str
    waits: str
    children: str
    stored_schedules: str
    limit_overrides: str
    rate_holds: str
    stored_values: str
    gatherings: str
    gathered_parts: str
    cancelled_tags: str
    start_notes: str

    @classmethod
    def with_prefix(cls, prefix: str) -> Self:
        quoted = prefix.replace("`", "``")
        return cls(*(f"`{quoted}{name}`" for name in cls.__struct_fields__))


class DeferredRows:
    """The answer to a read that shares the round trip of the session's next statement."""

    __slots__ = ("_rows", "_send", "seconds")

    def __init__(self, send: Callable[[], object]) -> None:
        self.seconds = 0.0  # that the answer took, after that of the statement before
        self._send = send
        self._rows: Sequence[Row] | None = None

    def answer(self, rows: Sequence[Row], seconds: float) -> None:
        self._rows, self.seconds = rows, seconds

    def get(self) -> Sequence[Row]:
        if self._rows is None:
            self._send()
        assert self._rows is not None
        return self._rows


class Session(Protocol):
    tables: Tables
    round_trip: float  # seconds for a statement that does nothing; 0 if unknown

    def rows(self, sql: str, args: Args = ()) -> Sequence[Row]: ...

    def execute(self, sql: str, args: Args = ()) -> int:
        """Returns the number of rows changed.

        A caller's connection may count those that it has found and left as they were, as Django's does.
        """

    def insert(self, sql: str, args: Args = ()) -> int:
        """Returns the new row's id."""

    def defer(self, sql: str, args: Args = ()) -> None:
        """Execute a write whose count is not needed. It may share the round trip of the next statement."""

    def defer_rows(self, sql: str, args: Args = ()) -> DeferredRows:
        """As `defer`, for a read. It keeps its place among the statements."""


def utc_now(db: Session) -> datetime:
    now: datetime = in_utc(db.rows(f"SELECT {PRECISELY_NOW}")[0][0])
    return now


def in_utc(value: Any) -> Any:
    """A column's value, with its zone if it is a time."""
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value


def having_rows(db: Session, sources: Sequence[str]) -> set[str]:
    """Those of these FROM clauses that have any row, in one statement."""
    columns = ", ".join(f"(SELECT 1 FROM {source} LIMIT 1)" for source in sources)
    return set(compress(sources, unpack(db.rows(f"SELECT {packed(columns)}")[0][0])))


def id_span(ids: Collection[int]) -> str:
    """A test that all of these ids pass. In an index it costs one seek."""
    return f"BETWEEN {min(ids):d} AND {max(ids):d}"


@contextmanager
def snapshot(db: Session) -> Iterator[None]:
    """Every read inside sees the tables as the first did. For a session of ours with no open transaction."""
    yield from _reading(db, "REPEATABLE READ")


@contextmanager
def uncommitted(db: Session) -> Iterator[None]:
    """As `snapshot`, but the reads see the latest rows, and also what open transactions have written."""
    yield from _reading(db, "READ UNCOMMITTED")


def _reading(db: Session, isolation: str) -> Iterator[None]:
    db.defer(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
    db.defer("START TRANSACTION READ ONLY")
    yield  # after an error, the session is closed
    db.defer("COMMIT")
