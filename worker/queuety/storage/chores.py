"""One read that tells which of the frequent maintenance services may have anything to do."""

from enum import Enum, auto

from queuety.db.session import PRECISELY_NOW, Session, packed, unpack
from queuety.jobs.sql.conditions import PROCESSING


class Subject(Enum):
    """What a service looks after."""

    CLAIMS = auto()
    DEPENDANTS = auto()
    EXPIRIES = auto()
    LOCKS = auto()
    ORDER_KEYS = auto()
    BATCHES = auto()


def present(db: Session) -> set[Subject]:
    """The subjects that have any row. It may name one whose rows need no care, and never misses one."""
    tables = db.tables
    sources = [
        (Subject.CLAIMS, f"{tables.jobs} FORCE INDEX (idx_status_completed) WHERE status = {PROCESSING}"),
        (Subject.DEPENDANTS, f"{tables.jobs} FORCE INDEX (idx_depends) WHERE depends_on IS NOT NULL"),
        (Subject.EXPIRIES, f"{tables.expiries} FORCE INDEX (idx_due) WHERE due_at <= {PRECISELY_NOW}"),
        (Subject.LOCKS, f"{tables.locks} FORCE INDEX (idx_job) WHERE job_id IS NOT NULL"),
        (Subject.LOCKS, tables.lock_waiters),
        (Subject.ORDER_KEYS, tables.order_keys),
        (Subject.ORDER_KEYS, f"{tables.order_waiters} FORCE INDEX (idx_marked) WHERE marked = 1"),
        (Subject.BATCHES, f"{tables.job_batches} FORCE INDEX (idx_finished) WHERE finished_at IS NULL"),
    ]
    columns = ", ".join(f"(SELECT 1 FROM {source} LIMIT 1)" for _, source in sources)
    found = unpack(db.rows(f"SELECT {packed(columns)}")[0][0])
    return {subject for (subject, _), has_rows in zip(sources, found, strict=True) if has_rows}
