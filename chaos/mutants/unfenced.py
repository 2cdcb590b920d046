"""Fencing off: a result settles its job, whoever holds the claim by then."""

from collections.abc import Collection

from msgspec.structs import replace

from chaos.app import app
from queuety.storage import claims
from queuety.storage.session import Session

__all__ = ["app"]

_lock_held = claims.lock_held


class _AnyToken(int):
    def __eq__(self, other: object) -> bool:
        return True


def _lock_held_by_anyone(db: Session, ids: Collection[int]) -> dict[int, claims.Held]:
    return {job: replace(held, token=_AnyToken(held.token)) for job, held in _lock_held(db, ids).items()}


claims.lock_held = _lock_held_by_anyone
