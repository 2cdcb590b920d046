"""Jobs that wait 100 ms under a group limit of 400, and among 2,000 tenants with a limit of 1 each."""

import math
from dataclasses import dataclass

from benchmarks.harness import steady
from benchmarks.harness.figures import require_limit
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import Rows

_GROUP_LIMIT = 400
_TENANTS = 2_000


@dataclass(frozen=True, slots=True)
class _Groups:
    name: str
    count: int
    limit: int
    goal: float
    in_a_row: int = 1  # jobs of one group that are dispatched before the next group's

    def rows(self) -> Rows:
        group = f"CONCAT('group ', (seq - 1) DIV {self.in_a_row} % {self.count})"
        return Rows("'nap'", group, str(self.limit))

    def group_of(self, number: int) -> int:
        return (number - 1) // self.in_a_row % self.count


def measure(lab: Lab) -> Findings:
    tenants, each = f"among {_TENANTS:,} tenants", math.ceil(steady.backlog(lab) / _TENANTS)
    limits = [
        _Groups(f"in a group of {_GROUP_LIMIT}", 1, _GROUP_LIMIT, 0.7),
        _Groups(f"{tenants}, interleaved", _TENANTS, 1, 0.5),
        _Groups(f"{tenants}, tenant by tenant", _TENANTS, 1, 0.5, in_a_row=each),
    ]
    speeds = alternate([None, *limits], lambda groups: _pace(lab, groups), lab.options.rounds)
    return Findings(
        f"{steady.TITLE}, under limits",
        ("Plain jobs", "Jobs a second"),
        [(groups.name if groups else "with no limit", f"{speed:,.0f}") for groups, speed in speeds.items()],
        [
            Target(
                f"{steady.JOBS} {groups.name}, against no limit",
                speeds[groups].median / speeds[None].median,
                Bound.AT_LEAST,
                groups.goal,
                "{:.1%}",
            )
            for groups in limits
        ],
    )


def _pace(lab: Lab, groups: _Groups | None) -> float:
    with lab.site() as site:
        pace = steady.our_pace(lab, site, groups.rows() if groups else Rows.of("nap"))
        if groups:
            entries = site.journal.entries()
            require_limit(entries, groups.limit, lambda entry: groups.group_of(entry.number), "a group")
        return pace.jobs_per_second
