"""How long to wait: after a failed attempt, between polls, and before replacing a child."""

from queuety.models import Backoff

_SHORTEST_POLL_PAUSE = 0.025
_LONGEST_WATCH_PAUSE = 0.1
_POOLS_AT_FULL_PACE = 3
_LONGEST_REST = 5


def retry_delay(backoff: Backoff, attempts_made: int, jitter: float = 0) -> float:
    """A named backoff is lengthened by the share `jitter`. A list is exact."""
    attempts_made = max(attempts_made, 1)
    if isinstance(backoff, tuple):
        return backoff[min(attempts_made, len(backoff)) - 1]
    if backoff == "exponential":
        return min(30 << attempts_made, 3600) * (1.0 + jitter)
    return (60 * attempts_made if backoff == "linear" else 60) * (1.0 + jitter)


def poll_pause(idle_seconds: float, longest: float) -> float:
    """Short just after work, when more is likely, and growing with the quiet."""
    return min(max(idle_seconds / 10, _SHORTEST_POLL_PAUSE), longest)


def watch_pause(quiet_seconds: float, pools: int, longest: float) -> float:
    """Between a quiet pool's reads. Many `pools` on one queue together read no more than a few do."""
    return min(poll_pause(quiet_seconds, _LONGEST_WATCH_PAUSE) * max(pools / _POOLS_AT_FULL_PACE, 1), longest)


def pause_in_turn(pause: float, place: int, pools: int, clock: float) -> float:
    """Pools that all pause so long read in turn, at even gaps. At random, some gaps would be long."""
    if pools <= _POOLS_AT_FULL_PACE:
        return pause
    left = (pause * place / pools - clock) % pause
    return left if left > _SHORTEST_POLL_PAUSE else left + pause  # it has read a moment early


def rest_after(seconds_taken: float) -> float:
    """How long to do without a read that has become slow, so that it takes a tenth of the time."""
    return min(9 * seconds_taken, _LONGEST_REST)


def replacement_delay(crashes_in_a_row: int, *, in_job: bool) -> float:
    """The first crash is free. One in a job costs little, because other jobs wait for the new child."""
    if crashes_in_a_row <= 1:
        return 0
    return min(0.1 * 2.0 ** min(crashes_in_a_row - 2, 10), 1 if in_job else 30)
