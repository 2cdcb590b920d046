"""How many jobs a worker claims beyond its free slots."""

from msgspec import Struct

from queuety.models import Profile

PREFETCH_SECONDS = 0.05
# Slots whose jobs began together are freed together. Behind slower jobs, a prefetched one would go stale.
QUICK_SECONDS = 0.15


class Prefetch(Struct):
    """The quick jobs that a worker holds. Those that wait are to get a slot within PREFETCH_SECONDS."""

    room: int = 0  # for how many more to wait
    slots: int = 0  # in which they run
    jobs: int = 0  # running or waiting
    seconds: float = 0  # the sums of their profiles
    peak_bytes: int = 0

    def add(self, profile: Profile, jobs: int) -> None:
        self.jobs += jobs
        self.seconds += profile.mean_seconds * jobs
        self.peak_bytes += profile.peak_bytes * jobs

    def hold(self, profile: Profile, *, in_slot: bool) -> None:
        """One more job, which takes a free slot or waits for one."""
        self.jobs += 1
        self.seconds += profile.mean_seconds
        self.peak_bytes += profile.peak_bytes
        self.slots += in_slot
        self.room -= not in_slot

    def fits(self, profile: Profile, headroom: int) -> bool:
        """Whether one more may wait. It takes over the memory that is reserved for the slot it gets."""
        if self.room <= 0 or self.slots <= 0:
            return False
        mean = (self.seconds + profile.mean_seconds) / (self.jobs + 1)
        soon = mean * (self.jobs - self.slots + 2) <= PREFETCH_SECONDS * self.slots
        return soon and (profile.peak_bytes - self.peak_bytes / self.jobs) * self.slots <= headroom

    def expected(self, mean_seconds: float, free_slots: int) -> int:
        """How many more would fit, if they and the jobs for the free slots all took so long."""
        seconds = PREFETCH_SECONDS * (self.slots + free_slots)
        most = int(seconds / max(mean_seconds, 1e-9)) - 1 - (self.jobs - self.slots)
        return max(min(most, self.room), 0)


def next_mean(mean_seconds: float | None, seconds: float) -> float:
    """Quick to rise and slow to fall, since too large a prefetch does more harm than too small a one."""
    if mean_seconds is None:
        return seconds
    return mean_seconds + (seconds - mean_seconds) * (0.3 if seconds > mean_seconds else 0.1)
