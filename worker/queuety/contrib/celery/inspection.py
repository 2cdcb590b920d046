"""The answers to `inspect`. A node is a host with its pools, and each answer is by the name of the node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kombu import Exchange, Queue
from kombu.utils.functional import maybe_list

from queuety.contrib.celery import sql
from queuety.contrib.celery.host import Host, node_name
from queuety.contrib.celery.messages import Message, key
from queuety.contrib.celery.task_job import ENDED
from queuety.db.session import Session
from queuety.errors import QueuetyError
from queuety.features.tags import sql as tags
from queuety.jobs import payloads
from queuety.models import INTERNAL_PREFIX, fold
from queuety.scaling.sql import catalogs, workers

Answers = Mapping[str, object]


@dataclass(slots=True)
class Node:
    name: str
    queues: list[str] = field(default_factory=list)
    tasks: set[str] = field(default_factory=set)
    slots: int = 0


def nodes(db: Session) -> list[Node]:
    """Those that serve a Celery app."""
    found, published = dict[str, Node](), catalogs.catalogs(db)
    for worker in workers.living(db):
        who = worker.identity
        if (catalog := published.get(who.template or who.name)) and ENDED in catalog.handlers:
            node = found.setdefault(node_name(who.name), Node(node_name(who.name)))
            node.queues += (queue for queue in who.queues if queue not in node.queues)
            node.tasks |= {handler.name for handler in catalog.handlers.values()}
            node.slots += worker.load.children * worker.load.concurrency
    return list(found.values())


class Inspection:
    def __init__(self, host: Host, db: Session, asked: Sequence[Node]) -> None:
        self._host, self._db, self._nodes = host, db, asked

    def ping(self, **_: object) -> Answers:
        return {node.name: {"ok": "pong"} for node in self._nodes}

    def active(self, safe: bool | None = None, **_: object) -> Answers:
        found = self._by_node(sql.running(self._db), safe)
        return {name: [info for _, _, info in tasks] for name, tasks in found.items()}

    def reserved(self, **_: object) -> Answers:
        """A worker holds a task for only a moment before it starts, and then it counts as active."""
        return {node.name: [] for node in self._nodes}

    def scheduled(self, safe: bool | None = None, **_: object) -> Answers:
        queues = dict.fromkeys(fold(queue) for node in self._nodes for queue in node.queues)
        found = self._by_node([row for queue in queues for row in sql.scheduled(self._db, queue)], safe)
        return {
            name: [
                {
                    "eta": message.headers.get("eta"),
                    "priority": message.properties.get("priority"),
                    "request": info,
                }
                for _, message, info in tasks
            ]
            for name, tasks in found.items()
        }

    def query_task(self, ids: object = (), **_: object) -> Answers:
        jobs = tags.jobs_with(self._db, [key(each) for each in maybe_list(ids)])
        return {
            name: {info["id"]: (_state_of(row), info) for row, _, info in tasks}
            for name, tasks in self._by_node(sql.unfinished(self._db, jobs), None).items()
        }

    def registered(self, builtins: bool = False, **_: object) -> Answers:
        hidden = (INTERNAL_PREFIX,) if builtins else (INTERNAL_PREFIX, "celery.")
        return {
            node.name: sorted(each for each in node.tasks if not each.startswith(hidden))
            for node in self._nodes
        }

    def active_queues(self, **_: object) -> Answers:
        known = self._host.celery.amqp.queues
        return {
            node.name: [
                (known[name] if name in known else Queue(name, Exchange(name), name)).as_dict(recurse=True)
                for name in node.queues
            ]
            for node in self._nodes
        }

    def stats(self, **_: object) -> Answers:
        return {
            node.name: {
                "pool": {"implementation": "queuety", "max-concurrency": node.slots},
                "broker": {"transport": "queuety"},
            }
            for node in self._nodes
        }

    def revoked(self, **_: object) -> Answers:
        return dict.fromkeys((node.name for node in self._nodes), tags.cancelled(self._db, sql.MOST_LISTED))

    def _by_node(
        self, rows: Sequence[sql.TaskRow], safe: bool | None
    ) -> dict[str, list[tuple[sql.TaskRow, Message, dict[str, Any]]]]:
        """A task that waits is put with the first node that serves its queue."""
        found: dict[str, list[Any]] = {node.name: [] for node in self._nodes}
        first = {fold(queue): node.name for node in reversed(self._nodes) for queue in node.queues}
        for row, message in self._messages(rows):
            name = node_name(row.worker) if row.worker else first.get(fold(row.queue))
            if name in found:
                found[name].append((row, message, _info(row, message, name, bool(safe))))
        return found

    def _messages(self, rows: Sequence[sql.TaskRow]) -> Iterator[tuple[sql.TaskRow, Message]]:
        keyring = self._host.app._registry.keyring
        for row in rows:
            try:
                message = Message.of(payloads.decode(keyring.payload_of(row.payload or "", row.types)[0]))
            except QueuetyError:  # this process lacks its key
                continue
            if message:
                yield row, message


def _state_of(row: sql.TaskRow) -> str:
    return "active" if row.worker else "scheduled" if row.is_scheduled else "reserved"


def _info(row: sql.TaskRow, message: Message, node: str, safe: bool) -> dict[str, Any]:
    """Nothing is unpickled for it."""
    args, kwargs = message.headers.get("argsrepr"), message.headers.get("kwargsrepr")
    if message.content_type == "application/json" and not safe:
        args, kwargs, _ = message.own_payload
    delivery = {"redelivered": False, **message.properties.get("delivery_info", {})}
    return {
        "id": message.id,
        "name": message.headers.get("shadow") or message.task,
        "type": message.task,
        "args": args,
        "kwargs": kwargs,
        "hostname": node,
        "time_start": row.claimed_at / 1e6 if row.worker and row.claimed_at else None,
        "acknowledged": bool(row.worker),
        "delivery_info": delivery | {"priority": message.properties.get("priority")},
        "worker_pid": None,
    }


QUESTIONS: Mapping[str, Callable[..., Answers]] = {
    name: getattr(Inspection, name) for name in vars(Inspection) if not name.startswith("_")
}
