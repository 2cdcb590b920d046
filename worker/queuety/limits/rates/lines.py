"""When a job that a rate has refused comes back, where no lane waits for that rate as a whole.

If all came back at the next opening, a long backlog would be claimed and deferred again for every start.
"""

from dataclasses import dataclass

from queuety.limits.rates import RateRule

LONGEST_SECONDS = 900  # so that a rate which has been raised is not left unused for longer
_AT_THE_OPENING = 20
_DENSITY = 2  # jobs that come back for each start, so that the rate is used in full
_LAPSE_SECONDS = 5
_MOST_LINES = 10_000


@dataclass(slots=True)
class _Line:
    opening: float = 0  # when the rate next has room
    waiting: int = 0  # for that
    end: float = 0


class WaitingLines:
    """One worker's. The first jobs wait for the opening, and the others line up behind them."""

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}

    def delay(self, rule: RateRule, wait: float, now: float, chance: float) -> float:
        """For a job that could start in `wait` seconds. `chance` is random, from 0 to 1."""
        interval = rule.window / rule.most
        line = self._lines.pop(rule.gate, None)
        if line is None or now > line.opening + interval + _LAPSE_SECONDS:
            line = _Line()  # no job has come back for a while, so they may all be gone
        self._lines[rule.gate] = line
        if len(self._lines) > _MOST_LINES:
            del self._lines[next(iter(self._lines))]
        if now >= line.opening:
            line.opening, line.waiting = now + wait, 0
        line.waiting += 1
        if line.waiting <= min(rule.most, _AT_THE_OPENING):
            return wait
        behind = max(line.end - now - wait, 0) + interval / _DENSITY
        if behind > LONGEST_SECONDS:
            return wait + LONGEST_SECONDS * (1 + chance) / 2
        line.end = now + wait + behind
        return wait + behind
