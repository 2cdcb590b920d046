"""Our app, with durable jobs."""

from functools import partial

from benchmarks.apps.ours import app, journal, noop
from queuety import current_job

__all__ = ["app"]

_CHILD, _TOP, _END = -1, -2, -3  # numbers in the journal


@app.job
def signalled(number: int) -> None:
    current_job().wait_for("go")
    journal.note(number)


@app.job
def calling(number: int) -> None:
    current_job().call("child", noop.options(queue="children", delay=3600), _CHILD)
    journal.note(number)


@app.job
def echo(step: int) -> int:
    return step


@app.job
def many_once(number: int, count: int) -> None:
    for step in range(count):
        current_job().once(f"step {step}", partial(int, step))
    journal.note(number)


@app.job
async def many_aonce(number: int, count: int) -> None:
    for step in range(count):
        await current_job().aonce(f"step {step}", partial(int, step))
    journal.note(number)


@app.job
def many_call(number: int, count: int) -> None:
    for step in range(count):
        current_job().call(f"step {step}", echo, step)
    journal.note(number)


@app.job
def fan_out(count: int) -> None:
    journal.note(_TOP)
    current_job().call_many("all", noop, ({"number": number} for number in range(count)))
    journal.note(_END)


@app.job(timeout=0)
def long_history(kind: str, count: int, wakes: int) -> None:
    job = current_job()
    for number in range(2 * wakes):
        for step in range(count if number == wakes else 0):
            if kind == "once":
                job.once(f"step {step}", partial(int, step))
            elif kind == "sleep":
                job.sleep(f"step {step}", 0)
            else:
                job.call(f"step {step}", echo, step)
        job.wait_for(f"wake {number}")
        job.once(f"note {number}", partial(journal.note, number))
