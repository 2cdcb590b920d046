"""Having the app's SQLAlchemy engines follow the primary.

An engine would keep its connections to a demoted server. Each later job would read old rows there, or fail.
"""

from functools import cache
from typing import Any

from queuety.db.primary import Moves

_KEY = "queuety_moves"


@cache  # so only once
def follow_the_primary() -> None:
    import sqlalchemy.event

    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "connect", _note_moves)
    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "checkout", _replace_if_stale)


def _note_moves(_connection: object, record: Any) -> None:
    if moves := Moves.of_worker:
        record.info[_KEY] = moves.count


def _replace_if_stale(connection: object, record: Any, _proxy: object) -> None:
    if (moves := Moves.of_worker) and record.info.get(_KEY, 0) != moves.count:
        driver = type(connection).__module__.lower()
        if "mysql" in driver or "mariadb" in driver:
            import sqlalchemy.exc

            raise sqlalchemy.exc.DisconnectionError("the primary has moved")
