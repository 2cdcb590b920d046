"""Django's tasks on Queuety, beside the database backend of django-tasks."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from benchmarks.apps.durations import NAP_SECONDS
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import jobs_per_second, pace_between
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target, plural
from benchmarks.harness.rounds import alternate
from benchmarks.harness.stage import Arguments, Stage
from benchmarks.harness.workers import Workers

_SITE = "benchmarks.apps.django_site"
_WORKERS, _SLOTS = 2, 100
_WARM_UP_SECONDS = 0.5
_SPARE_SECONDS = 1.5  # of work for a worker that starts before the others, and for the last tasks


@dataclass(frozen=True, slots=True)
class _System:
    backend: str
    workers: int
    slots: int = 1

    @property
    def name(self) -> str:
        if self.backend == "peer":
            return f"django-tasks-db, {plural(self.workers, 'worker')}"
        return f"Queuety, {plural(self.workers, 'worker')} of {plural(self.slots, 'slot')}"

    @property
    def commands(self) -> Sequence[Arguments]:
        """Each writes its default log lines for every task."""
        if self.backend == "peer":
            return [("django", "db_worker", "--no-startup-delay")] * self.workers
        return [("django", "queuety", "work", f"--workers={self.workers}", f"--concurrency={self.slots}")]


_OURS = _System("queuety", _WORKERS, _SLOTS)
_OURS_ALONE = _System("queuety", _WORKERS)
_PEER = _System("peer", _WORKERS)
_NO_OP_BACKLOGS = {_OURS: 6_000, _OURS_ALONE: 2_000, _PEER: 600}


def measure(lab: Lab) -> Findings:
    megabytes: dict[_System, float] = {}  # the most that each has held in a run of the present kind

    def no_op(system: _System) -> float:
        tasks = lab.scaled(_NO_OP_BACKLOGS[system], quick=_NO_OP_BACKLOGS[system] // 2)
        with _running(lab, system, tasks, 0) as (stage, running):
            running.await_jobs(tasks)
            megabytes[system] = max(megabytes.get(system, 0), _megabytes(running))
            return jobs_per_second(stage.journal.entries(), system.workers)

    def waiting(system: _System) -> float:
        window = lab.scaled(2, quick=1)
        ideal = system.workers * system.slots / NAP_SECONDS
        tasks = math.ceil(ideal * (_WARM_UP_SECONDS + window + _SPARE_SECONDS))
        with _running(lab, system, tasks, NAP_SECONDS) as (stage, running):
            running.until(lambda: stage.journal.workers() >= system.workers, "every worker to run a task")
            start = time.monotonic() + _WARM_UP_SECONDS
            time.sleep(_WARM_UP_SECONDS + window + 2 * NAP_SECONDS)
            megabytes[system] = max(megabytes.get(system, 0), _megabytes(running))
            entries = stage.journal.entries()
        if sum(entry.started < start + window for entry in entries) >= tasks:
            raise BrokenRun("the tasks ran out before the time did")
        return pace_between(entries, start, start + window)

    rounds, with_peer = lab.options.rounds, lab.options.peers
    quick = alternate([_OURS, _OURS_ALONE, *[_PEER] * with_peer], no_op, rounds)
    rows = [("No-op", each.name, f"{quick[each]:,.0f}", f"{megabytes[each]:,.0f}") for each in quick]
    peers_each = megabytes.get(_PEER, 0) / _PEER.workers
    megabytes.clear()
    slow, targets = alternate([_OURS], waiting, rounds), []
    if with_peer:
        # It gets as many processes as it takes to hold at least our memory.
        peer = _System("peer", math.ceil(megabytes[_OURS] / peers_each))
        while True:
            slow |= alternate([peer], waiting, rounds)
            if megabytes[peer] >= megabytes[_OURS]:
                break
            peer = _System("peer", peer.workers + 1)  # the more there are, the more pages they share
        ratios = quick[_OURS].median / quick[_PEER].median, slow[_OURS].median / slow[peer].median
        targets = [
            Target("Django's no-op tasks, against django-tasks-db", ratios[0], Bound.AT_LEAST, 5, "{:.1f}x"),
            Target("Django's waiting tasks, in the same memory", ratios[1], Bound.AT_LEAST, 20, "{:.1f}x"),
        ]
    kind = f"Waits {NAP_SECONDS * 1000:.0f} ms"
    rows += [(kind, each.name, f"{slow[each]:,.0f}", f"{megabytes[each]:,.0f}") for each in slow]
    return Findings("Django's Tasks API", ("Task", "Backend", "Tasks a second", "MB"), rows, targets)


@contextmanager
def _running(lab: Lab, system: _System, tasks: int, seconds: float) -> Iterator[tuple[Stage, Workers]]:
    variables = {"DJANGO_SETTINGS_MODULE": f"{_SITE}.settings", "BENCH_BACKEND": system.backend}
    with lab.django_stage(variables) as stage:
        stage.run(f"{_SITE}.fill", tasks, seconds)
        with stage.start(system.commands) as running:
            yield stage, running


def _megabytes(running: Workers) -> float:
    """Of all its processes, with each shared page counted once."""
    total = 0
    for process in running.processes():
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 2**20
