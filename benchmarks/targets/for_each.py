"""The time for each item of a `for_each`, with a state of 1 KB and of 3 MB."""

from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.stage import LONG_WORK
from queuety import Queuety

_STATES = {"1 KB": 1_000, "3 MB": 3_000_000}  # beside the list of items


def measure(lab: Lab) -> Findings:
    items = lab.scaled(1_500, quick=400)

    def milliseconds(state: str) -> float:
        with lab.site() as site:
            (run_id,) = site.run("benchmarks.apps.send_items", items, _STATES[state])
            workflows = Queuety(database_url=site.url).workflows
            with site.pool(1, app=LONG_WORK) as pool:
                pool.await_jobs(items)
                pool.until(lambda: workflows.get(int(run_id)).status == "completed", "the run to complete")
                pool.stop()
            return 1000 / jobs_per_second(site.journal.entries(), 1)

    times = alternate(list(_STATES), milliseconds, lab.options.rounds)
    small, large = _STATES
    return Findings(
        f"A `for_each` of {items:,} no-op items, 1 worker",
        ("State", "Milliseconds for each item"),
        [(state, f"{spread:.2f}") for state, spread in times.items()],
        [
            Target(
                f"An item of a `for_each` with a state of {large}, against {small}",
                times[large].median / times[small].median,
                Bound.AT_MOST,
                1.2,
                "{:.2f}x",
            )
        ],
    )
