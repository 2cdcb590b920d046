"""No-op jobs that one slot claims one at a time, beside a bare loop and the last release."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from benchmarks.harness import distance
from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import GROUPED, Rows
from benchmarks.harness.stage import URL, Arguments, Site, pool_command

_BACKLOG = 5_000
_ONE_WORKER = pool_command(1)
_ONE_ATTEMPT = Rows(more=(("max_attempts", "1"),))


@dataclass(frozen=True, slots=True)
class _Case:
    name: str
    rows: Rows
    command: Arguments = _ONE_WORKER
    site: Callable[[Lab], AbstractContextManager[Site]] = Lab.site
    far: bool = False

    def released(self) -> "_Case":
        return replace(self, name=f"{self.name}, the last release", site=Lab.released_site)


_BARE = _Case("A bare loop of two round trips", _ONE_ATTEMPT, ("benchmarks.apps.bare_single_loop",))
_GOALS = {
    _Case("One attempt", _ONE_ATTEMPT): 0.8,
    _Case("One attempt, in a group", replace(GROUPED, more=_ONE_ATTEMPT.more)): 0.6,
}
_FAR = [replace(case, name=f"{case.name}, {distance.FAR}", far=True) for case in _GOALS]


def measure(lab: Lab) -> Findings:
    cases = [_BARE, *_GOALS, *(each for case in _FAR for each in (case, case.released()))]
    speeds = alternate(cases, lambda case: _speed(lab, case), lab.options.rounds)
    rivals = [(case, "the bare loop", _BARE, goal) for case, goal in _GOALS.items()]
    rivals += [(case, "the last release", case.released(), 1.7) for case in _FAR]
    return Findings(
        "No-op jobs, claimed one at a time by one worker",
        ("Jobs", "Jobs a second"),
        [(case.name, f"{speed:,.0f}") for case, speed in speeds.items()],
        [
            Target(
                f"{case.name}, against {name}",
                speeds[case].median / speeds[rival].median,
                Bound.AT_LEAST,
                goal,
                "{:.2f}x",
            )
            for case, name, rival, goal in rivals
        ],
    )


def _speed(lab: Lab, case: _Case) -> float:
    with case.site(lab) as site, distance.reached(site.url, far=case.far) as url:
        site.add(case.rows, _BACKLOG)
        with site.start([case.command], **{URL: url}) as running:
            running.work(_BACKLOG // 2, lab.scaled(2, quick=1))
        return jobs_per_second(site.journal.entries(), 1)
