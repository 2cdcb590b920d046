"""How much of a saturated rate limit is used."""

from benchmarks.apps.terms import SATURATED
from benchmarks.harness.figures import most_starts_within, require_single_runs
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import Rows

_WORKERS = 4


def measure(lab: Lab) -> Findings:
    rows, targets = [], []
    for handler, limit in SATURATED.items():
        name = f"{limit.max} in {limit.window:g} s"
        used, most = _saturate(lab, handler)
        rows.append((name, f"{used:.1%}", str(most)))
        targets += [
            Target(f"A rate limit of {name}: used", used, Bound.AT_LEAST, 0.9, "{:.1%}"),
            Target(f"A rate limit of {name}: most starts in a window", most, Bound.AT_MOST, limit.max, "{}"),
        ]
    return Findings(
        f"A saturated rate limit, {_WORKERS} workers",
        ("Limit", "Used", "Most starts in a window"),
        rows,
        targets,
    )


def _saturate(lab: Lab, handler: str) -> tuple[float, int]:
    limit = SATURATED[handler]
    windows = round(lab.scaled(8, quick=2) / limit.window)
    # From the first start of the second burst to the first of a later one, which leaves start-up out.
    first, last = limit.max, limit.max * (windows + 1)
    with lab.site() as site:
        site.add(Rows.of(handler), 10_000)
        with site.pool(_WORKERS) as pool:
            pool.await_jobs(last + 1)
        entries = site.journal.entries()
    require_single_runs(entries)
    starts = sorted(entry.started for entry in entries)
    return windows * limit.window / (starts[last] - starts[first]), most_starts_within(entries, limit.window)
