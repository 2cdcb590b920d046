"""Celery's control calls, answered from the tables by the process that makes them."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from celery import states
from celery.worker.state import REVOKE_EXPIRES
from kombu import matcher, serialization
from kombu.utils.functional import maybe_list

from queuety.contrib.celery import inspection, sql
from queuety.contrib.celery.host import Host
from queuety.contrib.celery.inspection import Node
from queuety.contrib.celery.messages import Message, key, stamp_tags
from queuety.contrib.celery.task_job import JOIN
from queuety.db.callers_connection import CallerSession, existing
from queuety.db.session import Session
from queuety.features.tags import sql as tags
from queuety.jobs.sql import rows
from queuety.models import UNFINISHED, JobStatus

log = logging.getLogger("queuety")


class _Replies(threading.local):
    """A call is published on one connection, and its thread then reads the replies from another."""

    def __init__(self) -> None:
        self.waiting: deque[dict[str, Any]] = deque()


_replies = _Replies()


def call(host: Host, message: Message) -> None:
    asked = message.own_payload
    method, arguments = asked["method"], asked.get("arguments") or {}
    question = inspection.QUESTIONS.get(method)
    done = None if question else _change(host, method, arguments)

    def answers(db: Session) -> Mapping[str, object]:
        nodes = [node for node in inspection.nodes(db) if _is_meant(node, asked)]
        if question:
            return question(inspection.Inspection(host, db, nodes), **arguments)
        return {node.name: done for node in nodes}

    _replies.waiting.clear()
    if ticket := asked.get("ticket"):
        _replies.waiting += (
            _reply(message, ticket, dict([each])) for each in host.database.run(answers).items()
        )


def _change(host: Host, method: str, arguments: Mapping[str, Any]) -> dict[str, str]:
    if change := _CHANGES.get(method):
        return {"ok": change(host, **arguments)}
    log.warning("Celery's control call %s has no effect on Queuety's workers", method)
    return {"error": f"Queuety's workers do not take {method}"}


def next_reply() -> dict[str, Any] | None:
    return _replies.waiting.popleft() if _replies.waiting else None


def length(host: Host, queue: str) -> int:
    return host.database.run(lambda db: sql.count_ready(db, queue))


def purge(host: Host, queue: str) -> int:
    """As with a running worker of Celery's, the tasks that wait for their ETA stay."""
    ids = host.database.run(lambda db: sql.due(db, queue, but=JOIN))
    return host.app._changer.apply("delete", ids, [JobStatus.PENDING], caller=_caller(host))


def _is_meant(node: Node, asked: Mapping[str, Any]) -> bool:
    if asked.get("destination"):
        return node.name in asked["destination"]
    return not asked.get("pattern") or bool(matcher.match(node.name, asked["pattern"], asked.get("matcher")))


def _reply(asked: Message, ticket: str, reply: object) -> dict[str, Any]:
    """In the call's own serializer, which its mailbox accepts."""
    kind, encoding, body = serialization.dumps(reply, serialization.registry.type_to_name[asked.content_type])
    return {
        "body": body,
        "content-type": kind,
        "content-encoding": encoding,
        "headers": {"ticket": ticket},
        "properties": {"delivery_tag": ticket},
    }


def _revoke(host: Host, task_id: object, terminate: bool = False, **_: object) -> str:
    ids = [str(each) for each in maybe_list(task_id) or ()]
    caller = _caller(host)
    _cancel(host, caller, list(map(key, ids)), terminate)
    if caller is None:
        _mark_as_revoked(host, ids)
    return f"tasks {', '.join(ids)} flagged as revoked"


def _revoke_by_stamps(host: Host, headers: Any, terminate: bool = False, **_: object) -> str:
    stamps = headers if isinstance(headers, Mapping) else dict(each.split("=", 1) for each in headers)
    _cancel(host, _caller(host), list(stamp_tags(stamps)), terminate)
    return f"headers {stamps} flagged as revoked{'' if terminate else ', but not terminated'}"


def _cancel(host: Host, caller: CallerSession | None, wanted: Sequence[str], terminate: bool) -> None:
    """The tags come first. They stop a task that is published from now on, as a chain's later step is."""

    def flag(db: Session) -> Iterable[int]:
        tags.cancel(db, wanted, REVOKE_EXPIRES)
        return existing(db, lambda session: tags.jobs_with(session, wanted))

    ids = flag(caller) if caller else host.database.run(flag)
    host.app._changer.apply("cancel", ids, UNFINISHED if terminate else [JobStatus.PENDING], caller=caller)


def _mark_as_revoked(host: Host, ids: Sequence[str]) -> None:
    """At once, as Celery's workers do. A follow-up does it again, with the task's chord and its signal."""

    def is_running(db: Session, task_id: str) -> bool:
        return bool(rows.having(db, tags.jobs_with(db, [key(task_id)]), [JobStatus.PROCESSING]))

    backend = host.celery.backend
    with suppress(NotImplementedError):  # it has no backend
        for task_id in ids:
            is_started = host.database.run(partial(is_running, task_id=task_id))  # first, as it may end
            if not is_started and backend.get_state(task_id) in (states.PENDING, states.RETRY):
                backend.mark_as_revoked(task_id, "revoked")


def _caller(host: Host) -> CallerSession | None:
    connection = host.open_transaction() if host.configuration.join_transactions else None
    return None if connection is None else host.app._transactions.joined(connection)


_CHANGES: Mapping[str, Callable[..., str]] = {
    "revoke": _revoke,
    "terminate": lambda host, task_id, **_: _revoke(host, task_id, terminate=True),
    "revoke_by_stamped_headers": _revoke_by_stamps,
}
