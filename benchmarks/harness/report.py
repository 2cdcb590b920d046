"""What a scenario found, and its Markdown."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from benchmarks.harness.rounds import Spread


class Bound(Enum):
    AT_LEAST = "at least", operator.ge
    EXACTLY = "exactly", operator.eq
    OVER = "over", operator.gt
    AT_MOST = "at most", operator.le
    UNDER = "under", operator.lt


@dataclass(frozen=True, slots=True)
class Target:
    what: str
    figure: float
    bound: Bound
    goal: float
    form: str  # a template for the figure and the goal

    def cells(self) -> tuple[str, ...]:
        words, holds = self.bound.value
        verdict = "met" if holds(self.figure, self.goal) else "**missed**"
        return self.what, f"{words} {self.form.format(self.goal)}", self.form.format(self.figure), verdict


@dataclass(frozen=True, slots=True)
class Findings:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    targets: Sequence[Target] = ()

    def markdown(self) -> str:
        return f"### {self.title}\n\n{_table(self.header, self.rows)}\n"


def verdicts(targets: Iterable[Target]) -> str:
    return f"### Targets\n\n{_table(('What', 'Target', 'Figure', 'Verdict'), map(Target.cells, targets))}\n"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


@dataclass(frozen=True, slots=True)
class Figure:
    name: str
    spread: Spread
    form: str
    bound: Bound | None = None
    goal: float = 0
    judged: Literal["median", "low", "high"] = "median"


def of_figures(title: str, figures: Sequence[Figure]) -> Findings:
    """A table with a row for each, and the targets of those that have a bound."""
    return Findings(
        title,
        ("Figure", "Median and range"),
        [(each.name, format(each.spread, each.form)) for each in figures],
        [
            Target(each.name, getattr(each.spread, each.judged), each.bound, each.goal, f"{{:{each.form}}}")
            for each in figures
            if each.bound
        ],
    )
