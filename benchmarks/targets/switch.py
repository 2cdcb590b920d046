"""A planned switch of the primary, under jobs and workflows."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event

from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.stage import concurrency
from queuety import Queuety

_POOLS = {"noop": 1, "nap": 10, "async_nap": 10, "count": 10}  # each has a queue, a pool and this concurrency
_STEPS = 3
_PAUSE_SECONDS, _LOAD_SECONDS = 0.005, 3


def measure(lab: Lab) -> Findings:
    rows = []
    for is_followed in (True, False):
        trials = [_trial(lab, is_followed=is_followed) for _ in range(lab.options.rounds)]
        jobs, wrong, waits = zip(*trials, strict=True)
        rows.append(("replicates" if is_followed else "is detached", sum(jobs), sum(wrong), max(waits)))
    return Findings(
        "A planned switch to a semi-synchronous replica",
        ("The old primary", "Jobs and steps", "Lost, repeated or skipped", "Longest wait of a job, s"),
        [(name, f"{jobs:,}", str(wrong), f"{wait:.2f}") for name, jobs, wrong, wait in rows],
        [
            Target(
                "A switch: jobs lost, repeated or skipped",
                sum(row[2] for row in rows),
                Bound.AT_MOST,
                0,
                "{:.0f}",
            ),
            Target("A switch: work goes on after", max(row[3] for row in rows), Bound.AT_MOST, 5, "{:.1f} s"),
        ],
    )


def _trial(lab: Lab, *, is_followed: bool) -> tuple[int, int, float]:
    """A wait begins with the call of dispatch, so it includes the time in which no server was writable."""
    sent: dict[int, float] = {}
    with lab.replicated_site() as (site, pair), ExitStack() as resources:
        app, is_over = Queuety(database_url=site.url), Event()
        resources.enter_context(closing(app._database))
        step = app.step(lambda _: None, name="count", queue="count")
        flow = app.workflow("counting").then(step).then(step).then(step)

        def send(handler: str) -> None:
            numbers = site.take_numbers(_STEPS if handler == "count" else 1)
            sent.update(dict.fromkeys(numbers, time.monotonic()))
            if handler == "count":
                flow.dispatch({"number": numbers.start})
            else:
                app.dispatch(handler, {"number": numbers.start}, queue=handler)

        def keep_sending() -> None:
            for handler in itertools.takewhile(
                lambda _: not is_over.wait(_PAUSE_SECONDS), itertools.cycle(_POOLS)
            ):
                send(handler)

        for handler, slots in _POOLS.items():
            pool = resources.enter_context(site.pool(1, f"--queue={handler}", **concurrency(slots)))
            send(handler)
            pool.await_jobs(len(sent))
        first = len(sent)
        with ThreadPoolExecutor(1) as thread:
            sending = thread.submit(keep_sending)
            try:
                time.sleep(_LOAD_SECONDS)
                pair.switch(is_followed=is_followed)
                time.sleep(_LOAD_SECONDS)
            finally:
                is_over.set()
            sending.result()
        pool.until(
            lambda: not any(each.ready or each.running for each in app.queues.list()), "the queues empty"
        )
        entries = site.journal.entries()
    numbers = {entry.number for entry in entries}
    wrong = len(sent.keys() - numbers) + len(entries) - len(numbers)
    return (
        len(sent),
        wrong,
        max(entry.started - sent[entry.number] for entry in entries if entry.number > first),
    )
