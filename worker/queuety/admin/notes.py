"""What the dashboard keeps between two requests, in the database, so that any replica can take the next."""

from collections.abc import Callable

from queuety.db.database import Database
from queuety.features.effects.sql import values
from queuety.models import Finality, StoredValue

DAY = 86400


class Notes:
    def __init__(self, database: Callable[[], Database]) -> None:
        self._database = database

    def get(self, name: str) -> str | None:
        return self._database().run(lambda db: values.read(db, [_key(name)])).get(_key(name))

    def put(self, name: str, text: str, seconds: float = DAY) -> None:
        note = StoredValue(_key(name), text, Finality.OPEN, seconds)
        self._database().transact(lambda db: values.store(db, [note]))

    def add(self, name: str) -> bool:
        """An empty one. Returns whether it is new: of two that add one at once, only one is told so."""
        return self._database().run(
            lambda db: values.add(db, StoredValue(_key(name), "", Finality.OPEN, DAY))
        )

    def remove(self, name: str) -> None:
        self._database().run(lambda db: values.forget(db, _key(name)))


def _key(name: str) -> str:
    return f"dashboard:{name}"
