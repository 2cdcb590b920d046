"""Our app, with a batch's callback and jobs that checkpoint. The release cannot load these."""

import time

from benchmarks.apps.ours import app, journal
from benchmarks.apps.terms import CALLBACK_NUMBER
from queuety import current_job

__all__ = ["app", "finished"]


@app.job
def finished(batch_id: int) -> None:
    journal.note(CALLBACK_NUMBER)


@app.job
def pages(number: int, count: int) -> None:
    started = time.monotonic()
    for page in range(count):
        current_job().checkpoint(page)
    journal.note(number, started)


@app.job
async def async_pages(number: int, count: int) -> None:
    started = time.monotonic()
    for page in range(count):
        await current_job().acheckpoint(page)
    journal.note(number, started)
