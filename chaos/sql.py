"""Single statements, on a connection that is made again whenever a fault has ended it."""

from collections.abc import Sequence

from queuety.db.address import Address
from queuety.db.database import Database
from queuety.db.session import Row


class Sql:
    def __init__(self, url: str) -> None:
        self.database = Database(Address.parse(url), "queuety_")

    def __call__(self, statement: str, *args: object) -> Sequence[Row]:
        return self.database.run(lambda db: db.rows(statement, args))

    def count(self, source: str, *args: object) -> int:
        return int(self(f"SELECT COUNT(*) FROM {source}", *args)[0][0])
