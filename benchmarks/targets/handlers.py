"""The drain with 20 handlers interleaved."""

from benchmarks.harness.backlogs import Shape, compare
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target, plural
from benchmarks.harness.rows import Rows
from benchmarks.targets.drain import POOLS


def measure(lab: Lab) -> Findings:
    waiting = lab.scaled(20_000, quick=4_000)
    one, twenty = (Shape(plural(n, "handler"), waiting, waiting // 2, Rows.interleaved(n)) for n in (1, 20))
    speeds = compare(lab, [one, twenty], POOLS)
    return Findings(
        "No-op drain of interleaved handlers, jobs a second",
        ("Backlog", *(plural(workers, "worker") for workers in POOLS)),
        [(shape.name, *(f"{speeds[shape, n]:,.0f}" for n in POOLS)) for shape in (one, twenty)],
        [
            Target(
                f"Drain of {twenty.name}, {plural(workers, 'worker')}, against {one.name}",
                speeds[twenty, workers].median / speeds[one, workers].median,
                Bound.AT_LEAST,
                0.7,
                "{:.1%}",
            )
            for workers in POOLS
        ],
    )
