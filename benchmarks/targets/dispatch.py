"""Single dispatches a second, beside the peers."""

from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.targets.systems import QUEUETY, SQL_PEERS, System, queues


def measure(lab: Lab) -> Findings:
    calls = lab.scaled(500, quick=100)

    def speed(system: System) -> float:
        with system.stage(lab) as stage:
            return stage.run("benchmarks.apps.send_singly", system.app, calls)[0]

    speeds = alternate(queues(lab), speed, lab.options.rounds)
    ours = speeds[QUEUETY].median
    return Findings(
        f"Single dispatch, {calls:,} calls from one thread",
        ("System", "Jobs a second"),
        [(system.name, f"{spread:,.0f}") for system, spread in speeds.items()],
        [
            Target(f"Single dispatch against {system.name}", ours / spread.median, Bound.OVER, 1, "{:.2f}x")
            for system, spread in speeds.items()
            if system in SQL_PEERS
        ],
    )
