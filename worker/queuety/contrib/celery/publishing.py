"""When a message is stored: at once, in the app's transaction, or with the end of the task that sends it."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

from celery.utils.saferepr import saferepr
from msgspec.structs import replace

from queuety.contrib.celery.host import Host
from queuety.contrib.celery.messages import Message, key
from queuety.contrib.celery.runs import Run
from queuety.contrib.celery.task_job import MessageRequest
from queuety.db.transactions import detached
from queuety.errors import UsageError
from queuety.features.tags import sql as tags


def publish(host: Host, message: Message, queue: str) -> None:
    dispatcher, run = host.app._dispatcher, Run.current()
    if run and _is_retry(run, message):
        _keep_hidden(host, run.request, message)
        request = MessageRequest.again(host, message, queue, run.attempt)
        row = request.row({})
        with run.holding():
            is_revoked = row.at and host.run(lambda db: tags.any_cancelled(db, row.tags))
        run.effects.rewrite = replace(row, at=None) if is_revoked else row
        return
    # A next step is given this task's result.
    inherited = {"encrypted": True} if run and run.cipher.is_encrypted else {}
    request = MessageRequest(host, message, queue, **inherited)
    if run and (run.holds_back or message.id in run.added_ids):
        run.effects.jobs.append(dispatcher.for_later(request, {}))
        run.held_ids.add(message.id)
        return
    joins = request.job.joins_transactions and not dispatcher.recorder and host.open_transaction() is not None
    with nullcontext() if joins else detached():
        dispatcher.one(request, {})
    if joins:
        _refuse_waits(host, (request.job.task or host.celery).backend)


def _is_retry(run: Run, message: Message) -> bool:
    own = run.request
    if not own or run.effects.rewrite or message.id != str(own.id) or message.task != own.task.name:
        return False
    return bool((message.headers.get("retries") or 0) > (own.request_dict.get("retries") or 0))


def _keep_hidden(host: Host, request: Any, retry: Message) -> None:
    """Celery's retry shows the arguments that the task's publisher has hidden."""
    amqp = host.celery.amqp
    for header, most, forms in (
        ("argsrepr", amqp.argsrepr_maxsize, (tuple(request.args), list(request.args))),
        ("kwargsrepr", amqp.kwargsrepr_maxsize, (request.kwargs,)),
    ):
        if (given := getattr(request, header)) and all(given != saferepr(each, most) for each in forms):
            retry.headers[header] = given


def _refuse_waits(host: Host, backend: Any) -> None:
    """For any backend, since the wait for a task that is not committed would never end."""

    def guarded(wait: Callable[..., object]) -> Callable[..., object]:
        def checked(result: Any, *args: object, **kwargs: object) -> object:
            _require_committed(host, result)
            return wait(result, *args, **kwargs)

        return checked

    if "wait_for_pending" not in vars(backend):
        backend.wait_for_pending = guarded(backend.wait_for_pending)
        backend.iter_native = guarded(backend.iter_native)


def _require_committed(host: Host, result: Any) -> None:
    if (connection := host.open_transaction()) is None:
        return
    wanted = list(map(key, ids_behind(result)))
    own = tags.jobs_with(host.app._transactions.session(connection), wanted)
    if own and set(own).difference(host.database.run(lambda db: tags.jobs_with(db, wanted))):
        raise UsageError(
            "this task was published in a transaction that is still open, and starts only once that commits;"
            " wait for it afterwards, or set queuety_join_transactions = False"
        )


def ids_behind(result: Any) -> Iterator[str]:
    """Of its own tasks, and of all that come before them."""
    left, seen = [result], set()
    while left:
        if (each := left.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        left += [getattr(each, "parent", None), *getattr(each, "results", ())]
        if not hasattr(each, "results"):
            yield str(each.id)
