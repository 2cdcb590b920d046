"""Jobs that wait 100 ms, plain and async, beside Taskiq and Dramatiq."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from benchmarks.harness import steady
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread, alternate
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import Arguments, Site
from benchmarks.harness.steady import SLOTS, WORKERS, Pace


@dataclass(frozen=True, slots=True)
class _Ours:
    name: str
    handler: str
    slots: int
    site: Callable[[Lab], AbstractContextManager[Site]] = Lab.site

    def pace(self, lab: Lab) -> Pace:
        with self.site(lab) as site:
            return steady.our_pace(lab, site, Rows.of(self.handler), self.slots)


@dataclass(frozen=True, slots=True, eq=False)
class _Peer:
    name: str
    app: str
    slots: int
    command: Arguments
    variables: Mapping[str, str] = field(default_factory=dict)

    def pace(self, lab: Lab) -> Pace:
        with lab.redis_peer() as stage:
            stage.run("benchmarks.apps.send_naps", self.app, steady.backlog(lab, self.slots))
            with stage.start([self.command], **self.variables) as running:
                return steady.pace(lab, stage, running, self.slots)


def _async(slots: int) -> tuple[_Ours, _Peer]:
    """Taskiq prefetches a job for each slot, and writes no log line for each job."""
    app = "benchmarks.apps.taskiq_peer"
    options = f"--workers={WORKERS}", f"--max-async-tasks={slots}", f"--max-prefetch={slots}"
    command = "taskiq", "worker", f"{app}:broker", *options, "--log-level=WARNING"
    return _Ours("Queuety, async", "async_nap", slots), _Peer("Taskiq on Redis streams", app, slots, command)


def _plain(slots: int) -> tuple[_Ours, _Peer]:
    """Dramatiq has a thread for each slot, and writes no log line for each job.

    It prefetches four jobs a thread. With the default of two, its threads run dry while its reader backs off.
    """
    app, prefetch = "benchmarks.apps.dramatiq_peer", {"dramatiq_queue_prefetch": str(4 * slots)}
    command = "dramatiq", app, f"--processes={WORKERS}", f"--threads={slots}"
    return _Ours("Queuety, plain", "nap", slots), _Peer("Dramatiq on Redis", app, slots, command, prefetch)


_GOALS = {_async(SLOTS): 1.15, _async(1000): 1.5, _plain(50): 0.98, _plain(SLOTS): 1.1}
_RELEASED = {
    ours: _Ours(f"{ours.name}, the last release", ours.handler, SLOTS, Lab.released_site)
    for ours, _ in _GOALS
    if ours.slots == SLOTS
}


def measure(lab: Lab) -> Findings:
    systems: list[_Ours | _Peer] = []
    for ours, peer in _GOALS:
        systems += filter(None, (_RELEASED.get(ours), ours, peer if lab.options.peers else None))
    cpu_samples = defaultdict(list)

    def speed(system: _Ours | _Peer) -> float:
        pace = system.pace(lab)
        cpu_samples[system].append(pace.cpu_seconds_per_job * 1e6)
        return pace.jobs_per_second

    speeds = alternate(systems, speed, lab.options.rounds)
    cpu = {system: Spread.of(samples) for system, samples in cpu_samples.items()}
    against_peers = [
        Target(
            f"{steady.JOBS}, {ours.slots:,} slots: {ours.name}, against {peer.name}",
            speeds[ours].median / speeds[peer].median,
            Bound.AT_LEAST,
            goal,
            "{:.2f}x",
        )
        for (ours, peer), goal in _GOALS.items()
        if peer in speeds
    ]
    against_the_release = [
        Target(
            f"CPU for each waiting job: {ours.name}, against the last release",
            cpu[ours].median / cpu[released].median,
            Bound.AT_MOST,
            0.6,
            "{:.0%}",
        )
        for ours, released in _RELEASED.items()
    ]
    return Findings(
        f"{steady.JOBS}, {WORKERS} workers",
        ("System", "Slots", "Jobs a second", "Of the ideal", "Workers' CPU for a job, µs"),
        [
            (
                *(system.name, f"{system.slots:,}", f"{pace:,.0f}"),
                *(f"{pace.median / steady.ideal(system.slots):.0%}", f"{cpu[system]:.0f}"),
            )
            for system, pace in speeds.items()
        ],
        against_peers + against_the_release,
    )
