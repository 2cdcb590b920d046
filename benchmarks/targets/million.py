"""The drain with a million ready, delayed, blocked or completed rows in the table."""

from benchmarks.harness.backlogs import Shape, blocked, compare
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target, plural
from benchmarks.harness.rows import COMPLETED, DELAYED
from benchmarks.targets.drain import POOLS


def measure(lab: Lab) -> Findings:
    many, few = lab.scaled(1_000_000, quick=30_000), lab.scaled(20_000, quick=4_000)
    timed = few // 2
    small = Shape(f"{few:,} ready", few, timed)
    large = [
        Shape(f"{many:,} ready", many, timed),
        Shape(f"{many:,} delayed", few, timed, ballast=[(DELAYED, many)]),
        Shape(f"{many:,} blocked", few, timed, ballast=blocked(many)),
        Shape(f"{many:,} completed", few, timed, ballast=[(COMPLETED, many)]),
    ]
    speeds = compare(lab, [small, *large], POOLS)
    return Findings(
        "No-op drain of a large table, jobs a second",
        ("Rows", *(plural(workers, "worker") for workers in POOLS)),
        [(shape.name, *(f"{speeds[shape, n]:,.0f}" for n in POOLS)) for shape in (small, *large)],
        [
            Target(
                f"Drain with {shape.name}, {plural(workers, 'worker')}, against {small.name}",
                speeds[shape, workers].median / speeds[small, workers].median,
                Bound.AT_LEAST,
                0.8,
                "{:.1%}",
            )
            for shape in large
            for workers in POOLS
        ],
    )
