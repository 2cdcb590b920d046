"""No group lock: a claim still counts its group's running jobs, but others may do so at the same time."""

from collections.abc import Callable, Sequence

from chaos.app import app
from queuety.db.session import Session
from queuety.limits.sql import gates

__all__ = ["app"]

_hold_existing = gates.hold_existing


def _hold_unless_group(db: Session, names: Sequence[str]) -> Callable[[], set[str]]:
    others = [name for name in names if not name.startswith(gates.for_group(""))]
    held = _hold_existing(db, others) if others else set
    return lambda: set(names).difference(others) | held()


gates.hold_existing = _hold_unless_group  # type: ignore[assignment]
