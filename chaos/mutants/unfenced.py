"""Fencing off: a result settles its job, whoever holds the claim by then."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from chaos.app import app
from queuety.db.session import Session
from queuety.jobs.sql import endings

__all__ = ["app"]

_lock_held = endings.lock_held


class _AnyToken(int):
    __hash__ = int.__hash__

    def __eq__(self, other: object) -> bool:
        return True


def _lock_held_by_anyone(db: Session, ids: Collection[int], more: Sequence[str]) -> dict[int, endings.Held]:
    return {
        job: replace(held, token=_AnyToken(held.token)) for job, held in _lock_held(db, ids, more).items()
    }


endings.lock_held = _lock_held_by_anyone
