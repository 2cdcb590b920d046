"""A million jobs through one pool, watched for growth."""

import statistics
from collections.abc import Sequence, Set
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Self

import psutil

from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import READY
from benchmarks.harness.workers import Workers
from queuety.settings import MB
from support.ports import free_port

_WORKERS = 2
_SAMPLES = 50
_EARLY, _LATE = slice(5, 15), slice(-10, None)


@dataclass(frozen=True, slots=True)
class _Process:
    rss: int
    pss: int
    files: int


@dataclass(frozen=True, slots=True)
class _Sample:
    processes: dict[int, _Process]
    series: int

    @classmethod
    def take(cls, pool: Workers, port: int) -> Self:
        processes = {}
        for process in pool.processes():
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # a child that is being recycled
                memory = process.memory_full_info()
                processes[process.pid] = _Process(memory.rss, memory.pss, process.num_fds())
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().splitlines()
        return cls(processes, sum(line.startswith(b"queuety_") for line in lines))


@dataclass(frozen=True, slots=True)
class _Phase:
    pool_megabytes: float
    megabytes: float
    files: int
    series: int

    @classmethod
    def of(cls, samples: Sequence[_Sample], lasting: Set[int]) -> Self:
        """A leak builds up in the processes that last, and raises the least number of files they hold."""
        return cls(
            statistics.median(sum(each.pss for each in s.processes.values()) for s in samples) / MB,
            statistics.median(sum(s.processes[pid].rss for pid in lasting) for s in samples) / MB,
            min(sum(s.processes[pid].files for pid in lasting) for s in samples),
            max(s.series for s in samples),
        )


def measure(lab: Lab) -> Findings:
    jobs = lab.scaled(1_000_000, quick=25_000)
    samples, speed = _run(lab, jobs)
    lasting = set.intersection(*(set(sample.processes) for sample in samples))
    early, late = (_Phase.of(samples[part], lasting) for part in (_EARLY, _LATE))
    growth = f"Growth over {jobs:,} jobs"
    return Findings(
        f"{jobs:,} jobs through a pool of {_WORKERS}, at {speed:,.0f} a second",
        ("Jobs done", "Pool's PSS, MB", "Lasting processes' RSS, MB", "Their open files", "Metric series"),
        [
            (
                name,
                f"{phase.pool_megabytes:.1f}",
                f"{phase.megabytes:.1f}",
                str(phase.files),
                str(phase.series),
            )
            for name, phase in (("10 to 30%", early), ("80 to 100%", late))
        ],
        [
            Target(f"{growth}: memory", late.megabytes - early.megabytes, Bound.UNDER, 1, "{:.1f} MB"),
            Target(f"{growth}: open files", late.files - early.files, Bound.AT_MOST, 0, "{}"),
            Target(f"{growth}: metric series", late.series - early.series, Bound.AT_MOST, 0, "{}"),
        ],
    )


def _run(lab: Lab, jobs: int) -> tuple[list[_Sample], float]:
    samples = []
    with lab.site() as site:
        site.add(READY, jobs)
        port = free_port()
        with site.pool(_WORKERS, f"--metrics-port={port}") as pool:
            for step in range(1, _SAMPLES + 1):
                pool.await_jobs(jobs * step // _SAMPLES)
                samples.append(_Sample.take(pool, port))
            pool.stop()
        site.require_settled(jobs)
        return samples, jobs_per_second(site.journal.entries(), _WORKERS)
