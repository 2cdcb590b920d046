"""Jobs that say when they run. A scenario defines them on an app of its own, to dispatch them."""

import time
from dataclasses import dataclass

from benchmarks.apps.durations import NAP_SECONDS
from benchmarks.harness.journal import Journal
from queuety import Job, Queuety

DEBOUNCE_SECONDS, DEBOUNCE_MAX_SECONDS = 0.5, 2


@dataclass(frozen=True, slots=True)
class Jobs:
    app: Queuety
    noop: Job[..., None]
    expiring: Job[..., None]
    debounced: Job[..., None]
    ordered_nap: Job[..., None]
    fair: Job[..., None]


def define(app: Queuety, journal: Journal) -> Jobs:
    def note(number: int, key: str = "") -> None:
        journal.note(number)

    def nap(number: int, key: str) -> None:
        started = time.monotonic()
        time.sleep(NAP_SECONDS)
        journal.note(number, started)

    return Jobs(
        app,
        noop=app.job(note, name="noop"),
        expiring=app.job(note, name="expiring", expires=60),
        debounced=app.job(
            note, name="debounced", unique="key", debounce=DEBOUNCE_SECONDS, debounce_max=DEBOUNCE_MAX_SECONDS
        ),
        ordered_nap=app.job(nap, name="ordered_nap", order_key=lambda key: key),
        fair=app.job(note, name="fair", fair=True, concurrency_group=lambda key: key),
    )
