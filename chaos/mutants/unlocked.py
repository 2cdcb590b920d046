"""No group lock: a claim still counts its group's running jobs, but others may do so at the same time."""

from collections.abc import Sequence

from chaos.app import app
from queuety.db.session import Session
from queuety.limits.sql import gates

__all__ = ["app"]

_try_hold = gates.try_hold


def _hold_unless_group(db: Session, names: Sequence[str]) -> set[str]:
    others = [name for name in names if not name.startswith(gates.for_group(""))]
    return set(names).difference(others) | (_try_hold(db, others) if others else set())


gates.try_hold = _hold_unless_group  # type: ignore[assignment]
