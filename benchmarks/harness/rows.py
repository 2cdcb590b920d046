"""Job rows made by the server itself, from MariaDB's sequence tables: far quicker than dispatching."""

from dataclasses import dataclass

from queuety.storage.session import NOW, Session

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

    @classmethod
    def of(cls, handler: str) -> "Rows":
        return cls(f"'{handler}'")

    @classmethod
    def interleaved(cls, handlers: int) -> "Rows":
        return cls(f"CONCAT('noop_', seq % {handlers:d})")

    def running(self) -> "Rows":
        """As if another program had claimed them. They never go stale, so they keep their group's slots."""
        return Rows(self.handler, self.group, self.limit, "'processing'", reserved_at=_TOMORROW)

    def insert(self, db: Session, numbers: range) -> None:
        db.execute(
            f"INSERT INTO {db.tables.jobs} (handler, concurrency_group, concurrency_limit, status,"
            f" available_at, reserved_at, completed_at, payload, checked)"
            f" SELECT {self.handler}, {self.group}, {self.limit}, {self.status}, {self.available_at},"
            f" {self.reserved_at}, {self.completed_at}, {self.payload}, 1"
            f" FROM seq_{numbers[0]}_to_{numbers[-1]}"
        )


READY = Rows()
DELAYED = Rows(available_at=_TOMORROW)
COMPLETED = Rows(status="'completed'", completed_at=NOW)
GROUP_LIMIT = 3
GROUPED = Rows(group="'providers'", limit=str(GROUP_LIMIT))
