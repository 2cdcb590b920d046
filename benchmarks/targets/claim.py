"""The cost of a whole claim transaction behind blocked rows, and among many lanes."""

from functools import partial

from benchmarks.apps.terms import HANDLERS
from benchmarks.harness.backlogs import NO_PREFETCH, Shape, blocked, compare
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import Rows

_GROUPS, _FULL_GROUPS = 5_000, 64


def measure(lab: Lab) -> Findings:
    """Between two no-op jobs of a worker with no prefetch lies one transaction, which settles and claims."""
    behind = lab.scaled(200_000, quick=10_000)
    backlog = partial(Shape, waiting=4 * _GROUPS, timed=lab.scaled(400, quick=100), variables=NO_PREFETCH)
    # The full groups also have the oldest waiting jobs, so that every claim must look past them.
    full = Rows.in_groups(_FULL_GROUPS)
    one_lane = backlog("One lane")
    harder = [
        backlog(f"Behind {behind:,} blocked rows", ballast=blocked(behind)),
        backlog(f"Among {HANDLERS} handlers", rows=Rows.interleaved(HANDLERS)),
        backlog(
            f"Among {_GROUPS:,} groups, {_FULL_GROUPS} of them full",
            rows=Rows.in_groups(_GROUPS),
            ballast=[(full.running(), _FULL_GROUPS), (full, _FULL_GROUPS)],
        ),
    ]
    speeds = compare(lab, [one_lane, *harder], [1])
    costs = {shape: speed.inverted(1000) for (shape, _), speed in speeds.items()}
    return Findings(
        "A whole claim transaction",
        ("Backlog", "Milliseconds"),
        [(shape.name, f"{cost:.2f}") for shape, cost in costs.items()],
        [
            Target(
                f"A claim {shape.name.lower()}, against one lane",
                costs[shape].median / costs[one_lane].median,
                Bound.AT_MOST,
                4,
                "{:.1f}x",
            )
            for shape in harder
        ],
    )
