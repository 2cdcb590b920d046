"""What an idle pool costs, beside one of the last release."""

import time
from collections.abc import Iterable
from contextlib import ExitStack

import psutil

from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import Rows
from queuety.settings import MB
from support import release

_WORKERS = 4


def measure(lab: Lab) -> Findings:
    seconds = lab.scaled(15, quick=3)
    with ExitStack() as resources:
        pools = []
        for site in map(resources.enter_context, (lab.site(), lab.released_site())):
            pools.append(pool := resources.enter_context(site.pool(_WORKERS)))
            pool.await_jobs(len(site.add(Rows.of("nap"), 3 * _WORKERS)))
        time.sleep(lab.scaled(10, quick=1))  # pools poll faster for a while after their last job
        families = [pool.processes() for pool in pools]
        before = list(map(_cpu_seconds, families))
        time.sleep(seconds)
        share, released = (
            (_cpu_seconds(each) - used) / seconds for each, used in zip(families, before, strict=True)
        )
        megabytes = [sum(process.memory_full_info().pss for process in each) / MB for each in families]
    name = f"An idle pool of {_WORKERS}"
    return Findings(
        f"{name}, over {seconds} s",
        ("Pool", "Share of a core", "PSS, MB"),
        [
            ("Queuety", f"{share:.2%}", f"{megabytes[0]:.1f}"),
            (f"The release, {release.COMMIT}", f"{released:.2%}", f"{megabytes[1]:.1f}"),
        ],
        [
            Target(f"{name}: share of a core", share, Bound.UNDER, 0.02, "{:.1%}"),
            Target(f"{name}: CPU, against the release", share / released, Bound.UNDER, 1, "{:.2f}x"),
            Target(f"{name}: PSS", megabytes[0], Bound.UNDER, 120, "{:.0f} MB"),
        ],
    )


def _cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))
