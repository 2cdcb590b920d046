"""Batches of 100,000 and 1,000,000 no-op members: drain, memory, the callback's delay and `get`."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.apps.terms import CALLBACK_NUMBER
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.lab import Lab
from benchmarks.harness.memory import peak_megabytes
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread, alternate
from benchmarks.harness.stage import LONG_WORK
from queuety import Queuety

_WORKERS = 2
_SAMPLES = 20


@dataclass(frozen=True, slots=True)
class _Run:
    speed: float
    dispatch_seconds: float
    dispatcher_megabytes: float
    worker_megabytes: float  # of the pool's largest process
    callback_seconds: float
    gets_in_drain: Sequence[float]  # these two in milliseconds
    gets_at_end: Sequence[float]


def measure(lab: Lab) -> Findings:
    """The large batch runs once, and is held against the plain drain of the small size.

    A dispatcher's memory levels off once its members go to a file, which the quick sizes do not reach.
    """
    few, many = lab.scaled(100_000, quick=10_000), lab.scaled(1_000_000, quick=30_000)
    runs: dict[int, list[_Run]] = {few: []}

    def speed(batched: bool) -> float:
        if not batched:
            return _plain_speed(lab, few)
        runs[few].append(_run(lab, few))
        return runs[few][-1].speed

    plain = alternate((False, True), speed, lab.options.rounds)[False]
    runs[many] = [_run(lab, many)]
    columns = [_column(each) for each in runs.values()]
    return Findings(
        f"A batch of no-op members, {_WORKERS} workers; {few:,} plain jobs drain at {plain:,.0f} a second",
        ("Figure", *(f"{size:,} members" for size in runs)),
        [(name, *(column[name] for column in columns)) for name in columns[0]],
        list(_targets(runs, plain)),
    )


def _column(runs: Sequence[_Run]) -> dict[str, str]:
    return {
        "Drain, jobs a second": f"{Spread.of(run.speed for run in runs):,.0f}",
        "Dispatch, s": f"{Spread.of(run.dispatch_seconds for run in runs):.1f}",
        "Dispatcher's peak, MB": f"{Spread.of(run.dispatcher_megabytes for run in runs):.1f}",
        "Peak of the pool's largest process, MB": f"{Spread.of(run.worker_megabytes for run in runs):.1f}",
        "Last member to callback, s": f"{Spread.of(run.callback_seconds for run in runs):.3f}",
        "`get` in mid-drain, ms": f"{Spread.of(ms for run in runs for ms in run.gets_in_drain):.1f}",
        "`get` at the end, ms": f"{Spread.of(ms for run in runs for ms in run.gets_at_end):.1f}",
    }


def _targets(runs: dict[int, list[_Run]], plain: Spread) -> Iterator[Target]:
    few, many = runs
    (large,) = runs[many]
    for size, each in runs.items():
        share = Spread.of(run.speed for run in each).median / plain.median
        yield Target(f"Drain of a batch of {size:,}, against plain", share, Bound.AT_LEAST, 0.7, "{:.1%}")
    for whose, peak, smaller in (
        ("the dispatcher", large.dispatcher_megabytes, [run.dispatcher_megabytes for run in runs[few]]),
        ("a worker", large.worker_megabytes, [run.worker_megabytes for run in runs[few]]),
    ):
        what = f"Peak memory of {whose}, a batch of {many:,} against {few:,}"
        yield Target(what, peak / Spread.of(smaller).median, Bound.AT_MOST, 1.1, "{:.2f}x")
    delay = max(run.callback_seconds for each in runs.values() for run in each)
    yield Target("Last member's end to the callback's start, slowest", delay, Bound.UNDER, 1, "{:.2f} s")
    for when, times in (("in mid-drain", large.gets_in_drain), ("at the end", large.gets_at_end)):
        what = f"`app.batches.get` on {many:,} members {when}, slowest"
        yield Target(what, max(times), Bound.UNDER, 100, "{:.1f} ms")


def _plain_speed(lab: Lab, jobs: int) -> float:
    with lab.site() as site:
        site.run("benchmarks.apps.send_in_bulk", jobs, 0)
        with site.pool(_WORKERS, app=LONG_WORK) as pool:
            pool.await_jobs(jobs)
            pool.stop()
        site.require_settled(jobs)
        return jobs_per_second(site.journal.entries(), _WORKERS)


def _run(lab: Lab, members: int) -> _Run:
    with lab.site() as site:
        batch_id, dispatch_seconds, dispatcher_peak = site.run("benchmarks.apps.send_batch", members)
        batches = Queuety(database_url=site.url).batches

        def milliseconds_to_get() -> float:
            asked = time.monotonic()
            batches.get(int(batch_id))
            return (time.monotonic() - asked) * 1000

        milliseconds_to_get()  # connects
        in_drain, peaks = [], []
        with site.pool(_WORKERS, app=LONG_WORK) as pool:
            for step in range(1, _SAMPLES + 1):
                if step < _SAMPLES:
                    pool.await_jobs(members * step // _SAMPLES)
                    in_drain.append(milliseconds_to_get())
                else:
                    pool.await_jobs(members + 1)
                # At every step, since workers are recycled.
                peaks += [peak_megabytes(process.pid) for process in pool.processes()]
            pool.stop()
        at_end = [milliseconds_to_get() for _ in range(_SAMPLES)]
        site.require_settled(members + 1)
        if (info := batches.get(int(batch_id))).status != "completed" or info.completed != members:
            raise BrokenRun(f"{members:,} members ran, but the batch is {info}")
        callback, *entries = sorted(site.journal.entries())
    delay = callback.started - max(entry.ended for entry in entries)
    if callback.number != CALLBACK_NUMBER or delay < 0:
        raise BrokenRun("the callback did not run after the last member")
    speed = jobs_per_second(entries, _WORKERS)
    return _Run(speed, dispatch_seconds, dispatcher_peak, max(peaks), delay, in_drain, at_end)
