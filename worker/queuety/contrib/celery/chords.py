"""Joining a chord. Its last part inserts a task that does this, since it runs the app's code."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from celery import states, uuid
from celery.canvas import maybe_signature
from celery.exceptions import ChordError
from kombu import serialization
from kombu.utils.functional import maybe_list
from msgspec.structs import replace

from queuety.contrib.celery import canvas
from queuety.contrib.celery.canvas import Signature
from queuety.contrib.celery.host import Host
from queuety.contrib.celery.messages import Message, key, within_limit
from queuety.contrib.celery.runs import Run
from queuety.contrib.celery.task_job import ENDED, JOIN
from queuety.features.effects.sql import gatherings
from queuety.features.encryption import keyring
from queuety.jobs.payloads import opaque
from queuety.models import NewJob

log = logging.getLogger("queuety")

_ATTEMPTS = 10


class Outcome(NamedTuple):
    """What a member's part holds, as a list in the backend's serializer."""

    task_id: str
    state: str
    value: Any
    called_errbacks: Sequence[Signature] | None


def leaves(result: Any) -> Iterator[Any]:
    for each in result.results:
        yield from leaves(each) if hasattr(each, "results") else [each]


def layout(results: object) -> str | None:
    """For a header with groups inside it: its ids, nested as its results will be. A generator is not read."""

    def ids(result: Any) -> object:
        return list(map(ids, result.results)) if hasattr(result, "results") else str(result.id)

    if type(results) not in (list, tuple) or not any(hasattr(each, "results") for each in results):  # type: ignore[attr-defined]
        return None
    return json.dumps(list(map(ids, results)))  # type: ignore[call-overload]


def join_job(host: Host, member: Any) -> NewJob:
    """Made by hand, since only one member's is used. It has the member's own headers, as those of a trace."""
    run, conf = Run.current(), host.celery.conf
    own = run.request if run else None
    serializer = serialization.registry.type_to_name.get(own and own.content_type, conf.task_serializer)
    call = {"group_id": member.group, "callback": member.chord, "member_id": member.id}
    kind, encoding, body = serialization.dumps(((), call, {}), serializer)
    headers = {
        "task": JOIN,
        "id": uuid(),
        "root_id": member.root_id,
        "parent_id": member.id,
        "ignore_result": True,
    }
    priority = (member.delivery_info or {}).get("priority")
    message = Message(body, kind, encoding, {**(member.headers or {}), **headers}, {"priority": priority})
    job = NewJob(
        JOIN,
        opaque.encode(message.content, {"group_id": str(member.group)}),
        run.attempt.claim.queue if run else conf.task_default_queue,
        host.priorities.of(priority),
        _ATTEMPTS,
        checked=True,
        follow_up=ENDED,
    )
    if run and run.cipher.is_encrypted:
        job = run.cipher.keyring.encrypt_job(replace(job, is_encrypted=True))
    within_limit(job.payload, "the body of this chord")
    return job


def define_join(host: Host) -> None:
    def join(task: Any, group_id: str, callback: Mapping[str, Any], member_id: str) -> None:
        run, own = Run.current(), task.request
        assert run
        signature = maybe_signature(callback, app=host.celery)
        # The callback is a child of the last member, as it is on a broker.
        task.push_request(
            id=member_id, root_id=own.root_id, delivery_info=own.delivery_info, called_directly=False
        )
        try:
            with run.holding():
                _call(host, run, task.backend, group_id, signature)
        finally:
            task.pop_request()

    options = {"ignore_result": True, "acks_late": True, "track_started": False}
    limits = {"time_limit": 0, "soft_time_limit": 0}
    host.celery.task(join, name=JOIN, bind=True, shared=False, lazy=False, **options, **limits)


def _call(host: Host, run: Run, backend: Any, group_id: str, callback: Any) -> None:
    gathered = host.run(lambda db: gatherings.read(db, key(group_id)))
    if gathered and gathered.job_id != run.attempt.claim.id:
        return  # a failed member has been retried since, and has made another of these
    called = []
    try:
        if gathered is None:
            raise ChordError(f"the results of group {group_id} no longer exist")
        if any(map(keyring.is_envelope, gathered.parts.values())):
            run.cipher = replace(run.cipher, is_encrypted=True)
        parts = [Outcome(*backend.unpack(text)) for text in gathered.parts.values()]
        called = [errback for part in parts for errback in part.called_errbacks or ()]
        with run.holding():
            callback.delay(_results(backend, parts, gathered.layout))
    except ChordError as error:
        log.warning("chord %s has failed: %s", group_id, error)
        fail(backend, callback, error, called)
    except Exception as error:
        log.exception("the body of chord %s could not be sent", group_id)
        fail(backend, callback, _caused(f"Callback error: {error!r}", error))


def fail(backend: Any, callback: Any, error: BaseException, called: Sequence[Signature] = ()) -> None:
    """Call it while an exception is being handled, which Celery reads.

    Celery gives a chord's errbacks to the chords inside it too, so they may have been `called` already.
    """
    errbacks = [each for each in maybe_list(callback.options.get("link_error")) or () if each not in called]
    callback.options["link_error"] = errbacks
    backend.chord_error_from_stack(callback, error)
    following = [callback, *(callback.options.get("chain") or ())]
    canvas.abandon(backend, following, error, states.FAILURE, [*called, *errbacks])


def _results(backend: Any, parts: Sequence[Outcome], nesting: str | None) -> list[object]:
    for part in parts:
        if part.state in states.PROPAGATE_STATES:
            cause = backend.exception_to_python(part.value)
            raise _caused(f"Dependency {part.task_id} raised {cause!r}", cause)
    values = {part.task_id: part.value for part in parts}

    def nested(entry: Any) -> object:
        if isinstance(entry, list):
            return list(map(nested, entry))
        return values[entry] if entry in values else backend.get_result(entry)

    return list(values.values() if nesting is None else map(nested, json.loads(nesting)))


def _caused(message: str, cause: BaseException | None) -> Any:
    error = ChordError(message)
    error.__cause__ = cause
    return error
