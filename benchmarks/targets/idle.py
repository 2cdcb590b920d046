"""What an idle pool costs."""

import time
from collections.abc import Iterable

import psutil

from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import Rows
from queuety.settings import MB

_WORKERS = 4


def measure(lab: Lab) -> Findings:
    # Workers poll faster for ten seconds after their last job.
    rest, seconds = lab.scaled(10, quick=1), lab.scaled(15, quick=3)
    with lab.site() as site, site.pool(_WORKERS) as pool:
        pool.await_jobs(len(site.add(Rows.of("nap"), 3 * _WORKERS)))
        time.sleep(rest)
        processes = pool.processes()
        before = _cpu_seconds(processes)
        time.sleep(seconds)
        share = (_cpu_seconds(processes) - before) / seconds
        megabytes = sum(process.memory_full_info().pss for process in processes) / MB
    name = f"An idle pool of {_WORKERS}"
    return Findings(
        f"{name}, over {seconds} s",
        ("Processes", "Share of a core", "PSS, MB"),
        [(str(len(processes)), f"{share:.2%}", f"{megabytes:.1f}")],
        [
            Target(f"{name}: share of a core", share, Bound.UNDER, 0.02, "{:.1%}"),
            Target(f"{name}: PSS", megabytes, Bound.UNDER, 120, "{:.0f} MB"),
        ],
    )


def _cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))
