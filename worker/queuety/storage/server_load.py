"""How many connections the server has, from all of its clients. No privilege is needed for that."""

from dataclasses import dataclass

from queuety.storage.session import Session


@dataclass(frozen=True, slots=True)
class Connections:
    in_use: int
    most: int


def connections(db: Session) -> Connections:
    """A proxy may not tell how many are in use. That must not keep a pool from growing."""
    in_use = sum(int(value) for _, value in db.rows("SHOW GLOBAL STATUS LIKE 'Threads_connected'"))
    return Connections(in_use, int(db.rows("SELECT @@max_connections")[0][0]))
