"""From dispatch to start, on a worker that was busy in the last second."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread
from benchmarks.targets.systems import QUEUETY, System, queues


def measure(lab: Lab) -> Findings:
    """All systems run at the same time, since each is idle nearly all of it."""
    jobs, systems = lab.scaled(15, quick=5), queues(lab)
    with ExitStack() as running:
        stages = {system: running.enter_context(system.stage(lab)) for system in systems}
        for system, stage in stages.items():
            # One after another, so that no start-up disturbs another system's figures.
            workers = running.enter_context(stage.start(system.commands(system.app, 1)))
            stage.run("benchmarks.apps.send_singly", system.app, 1)
            workers.await_jobs(1)
            stage.journal.clear()

        def milliseconds(system: System) -> Spread:
            waits = stages[system].run("benchmarks.apps.send_after_lulls", system.app, jobs)
            return Spread.of(seconds * 1000 for seconds in waits)

        with ThreadPoolExecutor(len(systems)) as threads:
            waits = dict(zip(systems, threads.map(milliseconds, systems), strict=True))
    return Findings(
        f"Dispatch to start after a lull of up to a second, {jobs} jobs",
        ("System", "Milliseconds"),
        [(system.name, f"{spread:,.1f}") for system, spread in waits.items()],
        [Target("Dispatch to start, p50", waits[QUEUETY].median, Bound.UNDER, 50, "{:.0f} ms")],
    )
