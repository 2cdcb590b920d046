"""Counters in shared memory, a set for each worker's place. They outlast its workers, so they never fall."""

import mmap
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import add

from queuety.models import Outcome, Reason

OUTCOMES = tuple(outcome for outcome in Outcome if outcome is not Outcome.DEFERRED)
REASONS = tuple(Reason)
BATCH_STATUSES = ("completed", "failed", "cancelled")
BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)

_HISTOGRAM = len(BUCKETS) + 2  # the buckets, one for all beyond them, and the sum
_OUTCOMES = 1  # after the number of the series
_DURATION = _OUTCOMES + len(OUTCOMES)
_WAIT = _DURATION + _HISTOGRAM
_SERIES = _WAIT + _HISTOGRAM
_RUNS = len(REASONS)
_CHECKPOINTS = _RUNS + 1
_BATCHES = _CHECKPOINTS + 1
_IN_USE = _BATCHES + len(BATCH_STATUSES)
_HEADER = _IN_USE + 1


@dataclass(frozen=True, slots=True)
class Totals:
    """For one queue and job. A histogram is the count in each bucket, then beyond them, then the sum."""

    outcomes: Sequence[float]
    duration: Sequence[float]
    wait: Sequence[float]


class Counters:
    """Has one writer at a time. A series is the number of a queue and job.

    Series are laid out in the order of their first use, so memory and scrapes cost nothing for the others.
    """

    def __init__(self, series: int) -> None:
        self._values = memoryview(mmap.mmap(-1, 8 * (_HEADER + series * _SERIES))).cast("d")
        self._starts: dict[int, int] = {}

    @property
    def runs(self) -> int:
        return int(self._values[_RUNS])

    def count_run(self, change: int = 1) -> None:
        self._values[_RUNS] += change

    def count_deferral(self, reason: Reason) -> None:
        self._values[REASONS.index(reason)] += 1

    def count_checkpoints(self, number: int) -> None:
        self._values[_CHECKPOINTS] += number

    def count_batch(self, status: str) -> None:
        self._values[_BATCHES + BATCH_STATUSES.index(status)] += 1

    def count_outcome(self, series: int, outcome: Outcome, seconds: float | None) -> None:
        start = self._start(series)
        self._values[start + _OUTCOMES + OUTCOMES.index(outcome)] += 1
        if seconds is not None:
            self._observe(start + _DURATION, seconds)

    def count_wait(self, series: int, seconds: float) -> None:
        self._observe(self._start(series) + _WAIT, seconds)

    def _observe(self, histogram: int, seconds: float) -> None:
        self._values[histogram + bisect_left(BUCKETS, seconds)] += 1
        self._values[histogram + _HISTOGRAM - 1] += seconds

    def _start(self, series: int) -> int:
        if series not in self._starts:
            in_use = self._in_use()
            # Those that an earlier worker in this place has laid out.
            self._starts |= {int(self._values[start]): start for start in in_use[len(self._starts) :]}
            if self._starts.setdefault(series, in_use.stop) == in_use.stop:
                self._values[in_use.stop] = series
                self._values[_IN_USE] += 1
        return self._starts[series]

    def _in_use(self) -> range:
        return range(_HEADER, _HEADER + int(self._values[_IN_USE]) * _SERIES, _SERIES)

    @staticmethod
    def deferrals(sets: Sequence["Counters"]) -> Iterator[tuple[Reason, float]]:
        for index, reason in enumerate(REASONS):
            yield reason, sum(each._values[index] for each in sets)

    @staticmethod
    def checkpoints(sets: Sequence["Counters"]) -> float:
        return sum(each._values[_CHECKPOINTS] for each in sets)

    @staticmethod
    def batches(sets: Sequence["Counters"]) -> Iterator[tuple[str, float]]:
        for index, status in enumerate(BATCH_STATUSES, _BATCHES):
            yield status, sum(each._values[index] for each in sets)

    @staticmethod
    def totals(sets: Iterable["Counters"]) -> dict[int, Totals]:
        """For each series in which an attempt has ended."""
        sums: dict[int, list[float]] = {}
        for each in sets:
            for start in each._in_use():
                values: list[float] = list(each._values[start : start + _SERIES])
                series = int(values[0])
                sums[series] = list(map(add, sums[series], values)) if series in sums else values
        return {
            series: Totals(values[_OUTCOMES:_DURATION], values[_DURATION:_WAIT], values[_WAIT:])
            for series, values in sorted(sums.items())
            if any(values[_OUTCOMES:_DURATION])
        }
