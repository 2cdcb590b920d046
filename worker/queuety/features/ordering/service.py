"""Passing on the order keys that no settlement and no dispatch of ours has passed on."""

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.features.ordering import sql
from queuety.service import Service


class OrderKeyReleaser(Service):
    interval = 0.5

    def __init__(self, database: Database) -> None:
        self._database = database
        self._after_id = 0
        self._after_key: int | None = None

    def subjects(self, db: Session) -> list[str]:
        return sql.any_in_use(db)

    def step(self) -> bool:
        more = self.release_marked()
        keys, self._after_key = self._database.run(lambda db: sql.stalled(db, self._after_key))
        if keys:
            self._database.transact(lambda db: sql.advance(db, keys))
        return more or (bool(keys) and self._after_key is not None)

    def release_marked(self) -> bool:
        """For jobs that were dispatched in a caller's transaction. Returns whether there is another page."""
        if waiters := self._database.run(lambda db: sql.marked(db, self._after_id)):
            self._database.transact(lambda db: sql.advance_marked(db, waiters))
        self._after_id = max(waiters) if len(waiters) == sql.PAGE else 0
        return bool(self._after_id)
