"""One Celery app on Queuety, beside Celery's own worker on Redis."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.stage import Arguments, Stage, pool_command

_APP = "benchmarks.apps.celery_app"
_OURS, _CELERY = "Queuety", "Celery on Redis"
_PROCESSES, _THREADS = 2, 100


def measure(lab: Lab) -> Findings:
    count = lab.scaled(5_000, quick=2_000)
    members = lab.scaled(10_000, quick=1_000)
    cases: list[tuple[str, Callable[[str], float], float]] = [
        ("No-op tasks at Celery's defaults", partial(_drain, lab, "early", count, 1), 1),
        ("The same with `acks_late`", partial(_drain, lab, "late", 2 * count, 1), 2),
        (f"Tasks of 100 ms on {_THREADS} threads each", partial(_drain, lab, "nap", count, _THREADS), 1.5),
        ("Publishing", partial(_publish, lab, count), 0.8),
        (f"A chord of {members:,}, from its call to its result", partial(_chord, lab, members), 1),
    ]
    systems, rows, targets = [_OURS, *[_CELERY] * lab.options.peers], [], []
    for name, run, goal in cases:
        # Celery's side of the chord takes minutes.
        rates = alternate(systems, run, 1 if "chord" in name else lab.options.rounds)
        rows.append((name, *(f"{rates[each]:,.0f}" for each in systems)))
        if lab.options.peers:
            ratio = rates[_OURS].median / rates[_CELERY].median
            targets.append(Target(f"{name}, against {_CELERY}", ratio, Bound.AT_LEAST, goal, "{:.2f}x"))
    return Findings(f"A Celery app on {_PROCESSES} processes", ("Tasks a second", *systems), rows, targets)


def _drain(lab: Lab, task: str, count: int, threads: int, system: str) -> float:
    with _stage(lab, system) as stage:
        stage.run(_APP, task, count)
        with stage.start(_commands(system, threads)) as running:
            running.await_jobs(count)
        return jobs_per_second(stage.journal.entries(), _PROCESSES)


def _publish(lab: Lab, count: int, system: str) -> float:
    with _stage(lab, system) as stage:
        return count / stage.run(_APP, "early", count)[0]


def _chord(lab: Lab, members: int, system: str) -> float:
    with _stage(lab, system) as stage, stage.start(_commands(system, 1)) as running:
        stage.run(_APP, "early", 100)
        running.await_jobs(100)
        return members / stage.run(_APP, "chord", members)[0]


def _stage(lab: Lab, system: str) -> AbstractContextManager[Stage]:
    return lab.site() if system == _OURS else lab.redis_peer()


def _commands(system: str, threads: int) -> Sequence[Arguments]:
    if system == _OURS:
        return [(*pool_command(_PROCESSES, _APP), f"--concurrency={threads}")]
    worker = "celery", f"--app={_APP}", "worker"
    if threads == 1:
        return [(*worker, f"--concurrency={_PROCESSES}")]
    return [
        (*worker, "--pool=threads", f"--concurrency={threads}", f"--hostname=w{n}") for n in range(_PROCESSES)
    ]
