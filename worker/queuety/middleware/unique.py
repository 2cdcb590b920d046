"""UniqueJob: a lock that lasts exactly as long as its job's claim."""

from queuety.middleware.gated import Key, WhenBlocked
from queuety.middleware.locking import Locking


class UniqueJob(Locking):
    """Run one job at a time for each key. The lock lasts until the job ends or is recovered.

    Args:
        key: Jobs with the same key exclude each other. The default is the job's name.
        when_blocked: What happens to a job that may not start: `"defer"` makes it wait, `"skip"` completes it
            without running it, and `"fail"` fails the attempt with `LockHeld`.
    """

    def __init__(self, key: Key | None = None, *, when_blocked: WhenBlocked = "skip") -> None:
        super().__init__(key, when_blocked)
