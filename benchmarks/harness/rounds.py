"""Repeated measurements, taken in alternating order so that a drifting machine favours none."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

Case = TypeVar("Case")


@dataclass(frozen=True, slots=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Iterable[float]) -> Self:
        ordered = sorted(samples)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    def inverted(self, scale: float) -> Self:
        """From a rate to the time that each takes."""
        return type(self)(scale / self.median, scale / self.high, scale / self.low)

    def __format__(self, spec: str) -> str:
        if self.low == self.high:
            return format(self.median, spec)
        return f"{self.median:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def alternate(cases: Sequence[Case], measure: Callable[[Case], float], rounds: int) -> dict[Case, Spread]:
    samples: dict[Case, list[float]] = {case: [] for case in cases}
    for number in range(rounds):
        for case in reversed(cases) if number % 2 else cases:
            samples[case].append(measure(case))
    return {case: Spread.of(taken) for case, taken in samples.items()}
