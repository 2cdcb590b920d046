"""How many connections the server has, from all of its clients. No privilege is needed for that."""

from dataclasses import dataclass

from queuety.storage.session import Session


@dataclass(frozen=True, slots=True)
class Connections:
    in_use: int
    most: int


def connections(db: Session) -> Connections:
    ((_, in_use),) = db.rows("SHOW GLOBAL STATUS LIKE 'Threads_connected'")
    return Connections(int(in_use), int(db.rows("SELECT @@max_connections")[0][0]))
