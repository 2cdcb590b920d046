"""Backlogs of different shapes, kept side by side and worked on in turn."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.lab import Lab
from benchmarks.harness.rounds import Spread, alternate
from benchmarks.harness.rows import GROUP_LIMIT, GROUPED, READY, Rows
from benchmarks.harness.stage import Site

Ballast = Sequence[tuple[Rows, int]]

NO_PREFETCH = {"QUEUETY_WORKER_PREFETCH": "1"}


@dataclass(frozen=True, slots=True, eq=False)
class Shape:
    name: str
    waiting: int
    timed: int  # how many of the waiting jobs one measurement runs
    rows: Rows = READY
    ballast: Ballast = ()  # rows that lie before them, and must not run
    variables: Mapping[str, str] = field(default_factory=dict)
    options: Sequence[str] = ()  # of `queuety work`
    uncommitted: int = 0  # rows before them, in a transaction that stays open
    seconds: float = 120  # a measurement ends after this long, however few jobs have run


def blocked(count: int) -> Ballast:
    return (GROUPED.running(), GROUP_LIMIT), (GROUPED, count)


def compare(lab: Lab, shapes: Sequence[Shape], pools: Sequence[int]) -> dict[tuple[Shape, int], Spread]:
    """Jobs a second, by shape and number of workers."""
    with ExitStack() as resources:
        sites = [resources.enter_context(lab.site()) for _ in shapes]
        for site, shape in zip(sites, shapes, strict=True):
            if shape.uncommitted:
                resources.enter_context(site.uncommitted(shape.rows, shape.uncommitted))
        with ThreadPoolExecutor() as threads:  # one fill keeps only one of the server's cores busy
            backlogs = dict(zip(shapes, threads.map(Backlog, sites, shapes), strict=True))
        cases = [(shape, workers) for workers in pools for shape in shapes]
        return alternate(cases, lambda case: backlogs[case[0]].speed(case[1]), lab.options.rounds)


class Backlog:
    """Filled once, and topped up after each measurement."""

    def __init__(self, site: Site, shape: Shape) -> None:
        self._site = site
        self._shape = shape
        for rows, count in shape.ballast:
            site.add(rows, count)
        self._first_number = site.add(shape.rows, shape.waiting).start

    def speed(self, workers: int) -> float:
        site, shape = self._site, self._shape
        site.journal.clear()
        with site.pool(workers, *shape.options, **shape.variables) as pool:
            pool.work(shape.timed, shape.seconds)
            pool.stop()
        entries = site.journal.entries()
        if any(entry.number < self._first_number for entry in entries):
            raise BrokenRun(f"{shape.name}: a job ran that should have waited")
        site.add(shape.rows, len(entries))
        return jobs_per_second(entries[: shape.timed], workers)
