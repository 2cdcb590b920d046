"""UniqueJob: a lock that lasts exactly as long as its job's claim."""

from queuety.middleware.gated import Key, WhenBlocked
from queuety.middleware.locking import Locking


class UniqueJob(Locking):
    """One running job for each key."""

    def __init__(self, key: Key | None = None, *, when_blocked: WhenBlocked = "skip") -> None:
        super().__init__(key, when_blocked)
