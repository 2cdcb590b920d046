"""What each built-in middleware costs a job that it lets through."""

from benchmarks.apps.terms import BUILT_INS
from benchmarks.harness.backlogs import NO_PREFETCH, Shape, compare
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Findings
from benchmarks.harness.rows import Rows
from queuety.limits.gated import Gated


def measure(lab: Lab) -> Findings:
    """A job with a limit is claimed alone, so it is held against a plain job that is claimed alone."""
    many, few = lab.scaled(5_000, quick=2_000), lab.scaled(300, quick=100)
    batched = Shape("None, in batches", 2 * many, many)
    alone = Shape("None, claimed alone", 2 * few, few, variables=NO_PREFETCH)
    bases = {batched: batched, alone: alone}
    for name, layer in BUILT_INS.items():
        base = alone if isinstance(layer, Gated) else batched
        bases[Shape(f"`{name}`", base.waiting, base.timed, Rows.of(name))] = base
    costs = {shape: speed.inverted(1000) for (shape, _), speed in compare(lab, list(bases), [1]).items()}
    return Findings(
        "A no-op job on one worker, by its middleware",
        ("Middleware", "Milliseconds a job", "Added", "To"),
        [
            (shape.name, f"{costs[shape]:.2f}", "", "")
            if shape is base
            else (
                shape.name,
                f"{costs[shape]:.2f}",
                f"{costs[shape].median - costs[base].median:+.2f}",
                base.name,
            )
            for shape, base in bases.items()
        ],
    )
