"""An ALTER that waits for its lock stalls all who come after it, so it must soon give way."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import DatabaseError, DatabaseUnavailable

_LOOK_SECONDS = 0.1
_MOST_LOOKS = 4


@contextmanager
def soon(database: Database, altering: Session) -> Iterator[None]:
    """The server's own timeout cannot be under a second, so a second connection cuts the wait short."""
    connection_id, ended = int(altering.rows("SELECT CONNECTION_ID()")[0][0]), threading.Event()

    gave_way = threading.Event()

    def watch() -> None:
        looks = 0
        with suppress(DatabaseError), closing(database.connect()) as db:  # then that timeout is what holds
            while not ended.wait(_LOOK_SECONDS):
                looks = looks + 1 if _waits(db, connection_id) else 0
                if looks >= _MOST_LOOKS:
                    gave_way.set()
                    db.execute(f"KILL QUERY {connection_id:d}")

    watcher = threading.Thread(target=watch, name="queuety-migration", daemon=True)
    watcher.start()
    try:
        yield
    except DatabaseUnavailable:
        if gave_way.is_set():
            raise DatabaseUnavailable(
                f"a table in {database.address} is in use; look for an open transaction"
            ) from None
        raise
    finally:
        ended.set()
        watcher.join()


def _waits(db: Session, connection_id: int) -> bool:
    return bool(
        db.rows(
            f"SELECT 1 FROM information_schema.processlist WHERE id = {connection_id:d}"
            " AND info LIKE 'ALTER TABLE %' AND state = 'Waiting for table metadata lock'"
        )
    )
