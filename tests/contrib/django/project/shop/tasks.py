import os
import signal

from shop.api import signals, tasks
from shop.journal import note, wait_for
from shop.models import Order


class Declined(Exception):
    pass


@tasks.task
def echo(*args, **kwargs):
    return args, kwargs


@tasks.task
async def place(name):
    return (await Order.objects.acreate(name=name)).pk


@tasks.task(takes_context=True)
def fail_until(context, attempt):
    result = context.task_result
    if context.attempt < attempt:
        raise Declined(f"attempt {context.attempt}")
    return {
        "id": result.id,
        "status": result.status,
        "workers": result.worker_ids,
        "errors": len(result.errors),
    }


@tasks.task(takes_context=True)
async def async_fail_until(context, attempt):
    return fail_until.func(context, attempt)


@tasks.task
def misbehave(how):
    if how == "exit":
        raise SystemExit(3)
    if how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    return {"object": object(), "huge": "x" * 2**21}[how]


@tasks.task
def hold(until):
    note("start")
    wait_for(until)


@tasks.task(backend="patient")
def stubborn():
    raise Declined


@tasks.task(backend="other")
def elsewhere():
    return "here"


def note_the_end(task_result, **_):
    errors = [error.exception_class.__name__ for error in task_result.errors]
    job_id = int(task_result.id)
    note("finished", job=job_id, status=task_result.status, errors=errors, attempts=task_result.attempts)


if os.environ.get("NOTE_SIGNALS"):
    signals.task_finished.connect(note_the_end)


@tasks.task(takes_context=True)
def sign_in(context, user, token):
    pass
