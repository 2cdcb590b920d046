"""Our app, with jobs that tell their caller something. The release cannot load these."""

import time

from benchmarks.apps.ours import app, journal
from queuety import current_job

__all__ = ["app"]


@app.job(store_result=True)
def echo(number: int) -> dict[str, object]:
    journal.note(number)
    return {"number": number, "state": "done"}


@app.job
def count_up(number: int, calls: int) -> None:
    started = time.monotonic()
    for done in range(1, calls + 1):
        current_job().report(done=done, total=calls, message="rows")
    journal.note(number, started)
