"""WithoutOverlapping: a lock that also lapses when its holder falls silent."""

from queuety import checks
from queuety.jobs.definition import Seconds
from queuety.middleware.gated import Key, WhenBlocked
from queuety.middleware.locking import Locking


class WithoutOverlapping(Locking):
    """One running job for each key. The lock outlasts a dead holder by `release_after` seconds at most."""

    def __init__(self, key: Key, release_after: Seconds = 300, *, when_blocked: WhenBlocked = "skip") -> None:
        super().__init__(key, when_blocked)
        self.release_after = checks.seconds(
            "release_after of WithoutOverlapping", release_after, positive=True
        )
