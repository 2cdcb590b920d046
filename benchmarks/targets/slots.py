"""The no-op drain of one worker at each concurrency, beside the last release and the bare loop."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import READY
from benchmarks.harness.stage import Arguments, Site, concurrency, pool_command
from support import release


@dataclass(frozen=True, slots=True, eq=False)
class _Drainer:
    name: str
    site: Callable[[Lab], AbstractContextManager[Site]]
    command: Arguments
    variables: Mapping[str, str] = field(default_factory=dict)


_BARE_LOOP = _Drainer("Bare batched SQL loop", Lab.site, ("benchmarks.apps.bare_loop",))
_RELEASE = _Drainer(f"The release, {release.COMMIT}", Lab.released_site, pool_command(1))
_OURS = {n: _Drainer(f"Concurrency {n}", Lab.site, pool_command(1), concurrency(n)) for n in (1, 2, 4, 100)}


def measure(lab: Lab) -> Findings:
    jobs = lab.scaled(10_000, quick=3_000)
    drainers = [_RELEASE, *_OURS.values(), _BARE_LOOP]
    speeds = alternate(drainers, lambda drainer: _speed(lab, drainer, jobs), lab.options.rounds)
    best = max(_OURS.values(), key=lambda drainer: speeds[drainer].median)
    return Findings(
        f"No-op drain of {jobs:,} jobs by one worker",
        ("Worker", "Jobs a second"),
        [(drainer.name, f"{speed:,.0f}") for drainer, speed in speeds.items()],
        [
            Target(
                f"Drain at {what}, against {rival}",
                speeds[ours].median / speeds[theirs].median,
                Bound.AT_LEAST,
                goal,
                "{:.2f}x",
            )
            for what, ours, rival, theirs, goal in (
                ("concurrency 1", _OURS[1], "the release", _RELEASE, 1),
                (f"{best.name.lower()}, its best", best, "the bare loop", _BARE_LOOP, 0.8),
            )
        ],
    )


def _speed(lab: Lab, drainer: _Drainer, jobs: int) -> float:
    with drainer.site(lab) as site:
        site.add(READY, jobs)
        with site.start([drainer.command], **drainer.variables) as running:
            running.await_jobs(jobs)
            running.until(lambda: not site.count("processing"), "the last results to be saved")
        site.require_settled(jobs)
        return jobs_per_second(site.journal.entries(), 1)
