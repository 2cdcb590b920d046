"""Worker rows: leases, retirement, protection, and the witness of outages.

A row stands for a supervisor with all of its children, which in Kubernetes is a pod.
"""

import secrets
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace

from queuety.db.server_status import SERVER_NAME
from queuety.db.session import NOW, PRECISELY_NOW, Session, later, seconds_between
from queuety.features import canary
from queuety.scaling.rule import Load

# A mark lapses unless the operator repeats it, so pods go back to work if the operator is gone.
RETIREMENT_SECONDS = 60
IS_RETIRING = f"COALESCE(retiring_until > {PRECISELY_NOW}, 0)"
_HOST_CHARACTERS = 47  # with the rest, a name has 64


@dataclass(frozen=True, slots=True)
class Identity:
    name: str
    queues: tuple[str, ...]
    pool: str | None = None
    pod: str | None = None
    template: str | None = None


@dataclass(frozen=True, slots=True)
class Worker:
    identity: Identity
    load: Load
    retiring: bool
    retired: bool  # it has seen the mark, holds no job and will claim none
    wants_protection: bool | None = None  # from eviction; None if it never asks
    protected: bool = False
    connections: int | None = None  # those that its pod has open, if it tells


@dataclass(frozen=True, slots=True)
class Vitals:
    """What a worker tells people. Nothing is decided by it."""

    memory_bytes: int | None = None
    memory_limit_bytes: int | None = None
    size_reason: str | None = None  # why it has this many worker processes


def new_name(host: str, canary_key: str | None = None) -> str:
    host = host[:_HOST_CHARACTERS]
    return canary.worker_name(host, canary_key) if canary_key else f"{host}:{secrets.token_hex(8)}"


def host_of(worker: str) -> str:
    """A long name comes back cut short."""
    return worker.rpartition(":")[0] or worker


def is_on_host(worker: str, host: str) -> bool:
    """Also true for a host whose long name begins the same."""
    return worker.startswith(f"{host[:_HOST_CHARACTERS]}:")


def renew(
    db: Session,
    who: Identity,
    load: Load,
    lease: float,
    *,
    retired: bool,
    vitals: Vitals | None = None,
    connections: int | None = None,
) -> None:
    figures = asdict(load) | (asdict(vitals) if vitals else {}) | {"connections": connections}
    row = (who.name, who.pool, who.pod, who.template, ",".join(who.queues), lease, *figures.values())
    db.execute(
        f"INSERT INTO {db.tables.workers} (name, pool, pod, template, queues, lease_seconds,"
        f" {', '.join(figures)}, lease_until, started_at, server)"
        f" VALUES ({'%s, ' * len(row)}{later(lease)}, {NOW}, {SERVER_NAME})"
        f" ON DUPLICATE KEY UPDATE {' = %s, '.join(figures)} = %s,"
        f" lease_until = {later(lease)}, retired = %s AND {IS_RETIRING}, server = {SERVER_NAME}",
        (*row, *figures.values(), retired),
    )


def servers(db: Session) -> list[str]:
    """This one, and those on which workers have renewed their leases in the last third of them."""
    rows = db.rows(
        f"SELECT server FROM {db.tables.workers} WHERE server IS NOT NULL"
        f" AND lease_until - INTERVAL lease_seconds * 666666 MICROSECOND > {PRECISELY_NOW}"
    )
    return sorted({name for (name,) in (*rows, *db.rows(f"SELECT {SERVER_NAME}"))})


def leave(db: Session, name: str) -> None:
    """A catalog that is published under the worker's own name goes with it."""
    db.execute(f"DELETE FROM {db.tables.workers} WHERE name = %s", (name,))
    db.execute(f"DELETE FROM {db.tables.catalogs} WHERE template = %s", (name,))


def living(db: Session, most: int | None = None) -> list[Worker]:
    limit = "" if most is None else f" LIMIT {most:d}"
    rows = db.rows(
        f"SELECT name, queues, pool, pod, template, retiring_until > {PRECISELY_NOW}, retired,"
        " children, busy, short_of_memory, draining, concurrency, COALESCE(busy_slots, busy), short_of_cpu,"
        f" held_slots, wants_protection, protected, connections FROM {db.tables.workers}"
        f" WHERE lease_until > {PRECISELY_NOW} ORDER BY name{limit}"
    )
    return [
        Worker(
            Identity(name, tuple(queues.split(",")), pool, pod, template),
            replace(Load(*load), draining=bool(load[3])),
            retiring=bool(retiring),
            retired=bool(retiring and retired),
            wants_protection=None if wants is None else bool(wants),
            protected=bool(protected),
            connections=connections,
        )
        for name, queues, pool, pod, template, retiring, retired, *load, wants, protected, connections in rows
    ]


def retire(db: Session, names: Collection[str]) -> None:
    """Ask these workers to claim no more. Repeat it within RETIREMENT_SECONDS to keep it in force."""
    if names:
        db.execute(
            f"UPDATE {db.tables.workers}"
            f" SET retired = retired AND {IS_RETIRING},"
            f" retiring_until = {later(RETIREMENT_SECONDS)} WHERE name IN %s",
            (tuple(names),),
        )


def unretire(db: Session, names: Collection[str]) -> None:
    if names:
        db.execute(
            f"UPDATE {db.tables.workers} SET retiring_until = NULL, retired = 0 WHERE name IN %s",
            (tuple(names),),
        )


def ask_for_protection(db: Session, name: str, *, wanted: bool) -> bool:
    """Returns whether the operator has granted it. A grant ends as soon as it is no longer wanted."""
    db.execute(
        f"UPDATE {db.tables.workers} SET wants_protection = %s, protected = protected AND %s WHERE name = %s",
        (wanted, wanted, name),
    )
    return wanted and bool(
        db.rows(f"SELECT 1 FROM {db.tables.workers} WHERE name = %s AND protected", (name,))
    )


def grant_protection(db: Session, names: Collection[str]) -> None:
    db.execute(
        f"UPDATE {db.tables.workers} SET protected = wants_protection IS TRUE WHERE name IN %s",
        (tuple(names),),
    )


def stamp(db: Session) -> None:
    """Bear witness that the database takes writes now. Call it about once a second.

    A silence long enough to have cost a living worker its lease counts as an outage.
    """
    ((is_needed, tolerance),) = db.rows(f"SELECT {needs_stamp(db)}, {_tolerance(db)}")
    if is_needed:
        # Judged in the statement itself: an outage may lie between the two.
        was_silent = f"stamped_at < {later(-float(tolerance or 1e9))}"
        db.execute(
            f"INSERT INTO {db.tables.witness} VALUES (1, {PRECISELY_NOW}, '1970-01-01')"
            f" ON DUPLICATE KEY UPDATE steady_since = IF({was_silent}, {PRECISELY_NOW}, steady_since),"
            f" stamped_at = {PRECISELY_NOW}"
        )


def needs_stamp(db: Session) -> str:
    """SQL for whether nearly a second has passed, or less where leases are short."""
    silence = f"(SELECT ABS({seconds_between('stamped_at', PRECISELY_NOW)}) FROM {db.tables.witness})"
    return f"COALESCE({silence} > LEAST(COALESCE({_tolerance(db)}, 10) / 12, 0.8), 1)"


def _tolerance(db: Session) -> str:
    return f"(SELECT GREATEST(MIN(lease_seconds) / 2, 1.5) FROM {db.tables.workers})"


def childless(db: Session, seconds: float) -> set[str]:
    """Those that started so long ago, and have no worker process."""
    rows = db.rows(
        f"SELECT name FROM {db.tables.workers} WHERE NOT children AND started_at < {later(-seconds)}"
    )
    return {name for (name,) in rows}
