"""How many jobs to claim at once."""

import math

PREFETCH_SECONDS = 0.05
# A prefetch that has taken this long is broken up: its results are saved and the rest is handed back.
DRAG_SECONDS = 0.3


def prefetch_size(mean_seconds: float | None, most: int, *, ready: int | None, children: int) -> int:
    """About PREFETCH_SECONDS of measured work, and of a backlog known to be short only a fair share."""
    if mean_seconds is None:
        return 1
    size = most if mean_seconds * most <= PREFETCH_SECONDS else int(PREFETCH_SECONDS / mean_seconds)
    if ready is not None:
        size = min(size, math.ceil(ready / max(children, 1)))
    return max(size, 1)


def next_mean(mean_seconds: float | None, seconds: float) -> float:
    """Quick to rise and slow to fall, since too large a prefetch does more harm than too small a one."""
    if mean_seconds is None:
        return seconds
    return mean_seconds + (seconds - mean_seconds) * (0.3 if seconds > mean_seconds else 0.1)
