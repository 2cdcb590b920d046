"""Job rows made by the server itself, from a sequence of numbers: far quicker than dispatching."""

from dataclasses import dataclass, replace
from typing import Self

from queuety.db.session import NOW, Session

_TOMORROW = f"{NOW} + INTERVAL 1 DAY"


@dataclass(frozen=True, slots=True)
class Rows:
    """SQL for the columns of job number `seq`."""

    handler: str = "'noop'"
    group: str = "NULL"
    limit: str = "NULL"
    status: str = "'pending'"
    available_at: str = NOW
    reserved_at: str = "NULL"
    completed_at: str = "NULL"
    payload: str = "JSON_OBJECT('number', seq)"
    queue: str = "'default'"
    more: tuple[tuple[str, str], ...] = ()  # further columns, each with its SQL

    @classmethod
    def of(cls, handler: str) -> Self:
        return cls(f"'{handler}'")

    @classmethod
    def napping(cls, seconds: float) -> Self:
        return cls("'nap'", payload=f"JSON_OBJECT('number', seq, 'seconds', {seconds:f})")

    @classmethod
    def interleaved(cls, handlers: int) -> Self:
        return cls(f"CONCAT('noop_', seq % {handlers:d})")

    @classmethod
    def in_groups(cls, groups: int) -> Self:
        """Each group runs one job at a time."""
        return cls(group=f"CONCAT('tenant ', seq % {groups:d})", limit="1")

    def running(self) -> Self:
        """As if another program had claimed them. They never go stale, so they keep their group's slots."""
        return replace(self, status="'processing'", reserved_at=_TOMORROW)

    def insert(self, db: Session, numbers: range) -> None:
        columns = "".join(f", {column}" for column, _ in self.more)
        values = "".join(f", {value}" for _, value in self.more)
        db.execute(
            f"INSERT INTO {db.tables.jobs} (handler, concurrency_group, concurrency_limit, status,"
            f" available_at, reserved_at, completed_at, payload, queue, checked{columns})"
            f" SELECT {self.handler}, {self.group}, {self.limit}, {self.status}, {self.available_at},"
            f" {self.reserved_at}, {self.completed_at}, {self.payload}, {self.queue}, 1{values}"
            f" FROM {sequence(db, numbers)}"
        )


def sequence(db: Session, numbers: range) -> str:
    if "MariaDB" in db.rows("SELECT VERSION()")[0][0]:
        return f"seq_{numbers[0]}_to_{numbers[-1]}"
    return f"JSON_TABLE('{list(numbers)}', '$[*]' COLUMNS (seq BIGINT PATH '$')) AS numbers"


GROUP_LIMIT = 3

READY = Rows()
DELAYED = Rows(available_at=_TOMORROW)
COMPLETED = Rows(status="'completed'", completed_at=NOW)
GROUPED = Rows(group="'providers'", limit=str(GROUP_LIMIT))
