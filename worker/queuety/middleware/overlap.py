"""WithoutOverlapping: a lock that also lapses when its holder falls silent."""

from queuety import checks
from queuety.middleware.gated import Key, WhenBlocked
from queuety.middleware.locking import Locking
from queuety.models import Seconds


class WithoutOverlapping(Locking):
    """Run one job at a time for each key, with a lock that expires if its holder dies.

    Args:
        key: Jobs with the same key exclude each other.
        release_after: How many seconds the lock lasts after its holder was last alive.
        when_blocked: What happens to a job that may not start: `"defer"` makes it wait, `"skip"` completes it
            without running it, and `"fail"` fails the attempt with `LockHeld`.
    """

    def __init__(self, key: Key, release_after: Seconds = 300, *, when_blocked: WhenBlocked = "skip") -> None:
        super().__init__(key, when_blocked)
        self.release_after = checks.seconds(
            "release_after of WithoutOverlapping", release_after, positive=True
        )
