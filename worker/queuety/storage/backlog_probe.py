"""One statement that says which parts of a backlog reading can find anything. It keeps an idle pool cheap."""

from collections.abc import Sequence
from dataclasses import dataclass

from queuety.db.server_errors import Denied
from queuety.db.session import Session, later, marks
from queuety.storage.lane_counts import is_upcoming


@dataclass(frozen=True, slots=True)
class Present:
    upcoming: bool = True
    schedules: bool = True
    dependants: bool = True
    order_keys: bool = True
    batches: bool = True


def read(db: Session, queues: Sequence[str], lead: float) -> Present:
    tables, served = db.tables, f"queue IN ({marks(queues)})"

    def any_of(*sources: str) -> str:
        return " OR ".join(f"EXISTS (SELECT 1 FROM {source})" for source in sources)

    columns = (
        any_of(f"{tables.jobs} FORCE INDEX (idx_order) WHERE {served} AND {is_upcoming(lead)}"),
        any_of(f"{tables.timetable} WHERE {served} AND next_at <= {later(lead)} AND NOT paused"),
        any_of(f"{tables.jobs} FORCE INDEX (idx_depends) WHERE depends_on > 0"),
        any_of(tables.order_keys, tables.order_waiters),
        any_of(f"{tables.job_batches} FORCE INDEX (idx_finished) WHERE finished_at IS NULL"),
    )
    try:
        return Present(*map(bool, db.rows(f"SELECT {', '.join(columns)}", [*queues, *queues])[0]))
    except Denied:  # the operator scales without some of these grants
        return Present()
