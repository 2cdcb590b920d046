"""Where a user's key lives in the locks table, which PHP Queuety shares.

A key that PHP can hold is stored as it is, so that the two exclude each other, and it ignores case.
Any other key is stored as a hash. So is one that the table's collation takes for a different key that
is there already: it also ignores accents, and holds all emoji equal.
"""

import hashlib
from dataclasses import dataclass
from typing import Self

from queuety.limits.sql import gates
from queuety.models import Reason, fold

_LONGEST = 255
_HASHED = "queuety:sha256:"
_THROTTLE = "throttle_exceptions:"


@dataclass(frozen=True, slots=True)
class LockKey:
    plain: str | None
    hashed: str
    gate: str

    @classmethod
    def of_lock(cls, key: str) -> Self:
        return cls._of(Reason.LOCK, key, reserved=fold(key).startswith((_HASHED, _THROTTLE)))

    @classmethod
    def of_throttle(cls, key: str) -> Self:
        return cls._of(Reason.THROTTLE, _THROTTLE + key, reserved=False)

    @classmethod
    def _of(cls, kind: Reason, key: str, *, reserved: bool) -> Self:
        storable = len(key) <= _LONGEST and not reserved and key.encode(errors="replace").decode() == key
        gate = gates.for_key(kind, fold(key) if storable else key)
        return cls(key if storable else None, _HASHED + hashlib.sha256(gate.encode()).hexdigest(), gate)

    @property
    def usual(self) -> str:
        """The `lock_key` of its row, unless the collation takes that for another key."""
        return self.hashed if self.plain is None else self.plain
