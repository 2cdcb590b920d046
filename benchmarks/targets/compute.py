"""100 jobs that compute for 100 ms, on 2 workers of 100 slots and of 1."""

from collections import defaultdict

from benchmarks.apps.durations import COMPUTE_SECONDS
from benchmarks.harness.figures import elapsed, most_at_once, require_single_runs
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import concurrency

_WORKERS, _SLOTS = 2, 100


def measure(lab: Lab) -> Findings:
    jobs = lab.scaled(100, quick=40)
    most: dict[int, int] = defaultdict(int)

    def seconds(slots: int) -> float:
        with lab.site() as site:
            site.add(Rows.of("compute"), jobs)
            with site.pool(_WORKERS, **concurrency(slots)) as pool:
                pool.await_jobs(jobs)
                pool.stop()
            site.require_settled(jobs)
            entries = site.journal.entries()
        require_single_runs(entries)
        most[slots] = max(most[slots], most_at_once(entries))
        return elapsed(entries)

    times = alternate([1, _SLOTS], seconds, lab.options.rounds)
    name = f"{jobs} jobs that compute for {COMPUTE_SECONDS * 1000:.0f} ms"
    return Findings(
        f"{name}, on {_WORKERS} workers",
        ("Concurrency", "Seconds", "Most at once"),
        [(str(slots), f"{spread:.1f}", str(most[slots])) for slots, spread in times.items()],
        [
            Target(f"{name}: most at once", most[_SLOTS], Bound.AT_MOST, 32, "{}"),
            Target(
                f"{name}: time at concurrency {_SLOTS}, against 1",
                times[_SLOTS].median / times[1].median,
                Bound.AT_MOST,
                1.1,
                "{:.2f}x",
            ),
        ],
    )
