"""How pools share their chores: who leads, and when each sweep is due."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from queuety.db import primary
from queuety.db.session import PRECISELY_NOW, Row, Session, later, packed, seconds_between, unpack
from queuety.scaling.sql import workers
from queuety.scaling.sql.workers import Identity

_KEPT_SECONDS = 40 * 86400
_PAGE = 500


@dataclass(frozen=True, slots=True)
class Standing:
    """All that a pool's heartbeat reads."""

    is_retiring: bool | None  # None if it has no row
    needs_stamp: bool
    pools: int
    pools_alike: int  # those that serve the same queues
    place: int  # among those, from 0
    leaders: list[str | None]  # of each role that was asked for


def standing(db: Session, who: Identity, roles: Sequence[str]) -> Standing:
    """In one statement, which checks that the server is the primary."""
    living = f"SELECT COUNT(*) FROM {db.tables.workers} WHERE lease_until > {PRECISELY_NOW}"
    columns = (
        f"(SELECT {workers.IS_RETIRING} FROM {db.tables.workers} WHERE name = %s)",
        workers.needs_stamp(db),
        f"({living})",
        f"({living} AND queues = %s)",
        f"({living} AND queues = %s AND name < %s)",
        *[f"(SELECT worker FROM {db.tables.leaders} WHERE role = %s AND lease_until > {PRECISELY_NOW})"]
        * len(roles),
    )
    queues = ",".join(who.queues)
    ((found, _),) = db.rows(
        f"SELECT {packed(', '.join(columns))}, {primary.CHECK}", (who.name, queues, queues, who.name, *roles)
    )
    mark, needs_stamp, pools, alike, place, *leaders = unpack(found)
    return Standing(None if mark is None else bool(mark), bool(needs_stamp), pools, alike, place, leaders)


def stand_for(db: Session, roles: Collection[str], worker: str, seconds: float) -> None:
    """Take or keep each of these roles, unless another worker has it."""
    db.execute(
        f"INSERT INTO {db.tables.leaders} (role, worker, lease_until)"
        f" VALUES {','.join([f'(%s, %s, {later(seconds)})'] * len(roles))} ON DUPLICATE KEY UPDATE"
        f" worker = IF(lease_until <= {PRECISELY_NOW}, VALUES(worker), worker),"
        " lease_until = IF(worker = VALUES(worker), VALUES(lease_until), lease_until)",
        [value for role in sorted(roles) for value in (role, worker)],
    )


def roles_of(db: Session, worker: str) -> list[str]:
    return [role for (role,) in db.rows(f"SELECT role FROM {db.tables.leaders} WHERE worker = %s", (worker,))]


def resign(db: Session, roles: Collection[str], worker: str) -> None:
    db.execute(f"DELETE FROM {db.tables.leaders} WHERE role IN %s AND worker = %s", (tuple(roles), worker))


def next_sweep(db: Session, name: str) -> tuple[float, Row | None] | None:
    """The seconds until it is due, and where it goes on. None for one that has never been planned."""
    rows = db.rows(
        f"SELECT {seconds_between(PRECISELY_NOW, 'due_at')}, position"
        f" FROM {db.tables.sweeps} WHERE name = %s",
        (name,),
    )
    for seconds, position in rows:
        return float(seconds), None if position is None else tuple(json.loads(position))
    return None


def plan_sweep(db: Session, name: str, seconds: float, position: Row | None = None) -> None:
    db.defer(
        f"INSERT INTO {db.tables.sweeps} (name, due_at, position) VALUES (%s, {later(seconds)}, %s)"
        " ON DUPLICATE KEY UPDATE due_at = VALUES(due_at), position = VALUES(position)",
        (name, None if position is None else json.dumps(position, default=str)),
    )


def forget_old_releases(db: Session) -> None:
    """Their roles, and their sweeps."""
    db.execute(f"DELETE FROM {db.tables.leaders} WHERE lease_until < {later(-600)} LIMIT {_PAGE}")
    db.execute(f"DELETE FROM {db.tables.sweeps} WHERE due_at < {later(-_KEPT_SECONDS)} LIMIT {_PAGE}")
