"""The kombu transport. It lies below Celery's routing, signals and serializers, so all of those hold."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from celery import signals
from kombu.exceptions import OperationalError
from kombu.transport import virtual

from queuety.contrib.celery import control, publishing
from queuety.contrib.celery.host import Host
from queuety.contrib.celery.messages import Message
from queuety.errors import DatabaseUnavailable, UsageError
from queuety.version import __version__


@signals.before_task_publish.connect  # type: ignore[untyped-decorator]
def _keep_no_priority(properties: dict[str, object], **_: object) -> None:
    """Otherwise kombu puts in 0, which on Redis is the most urgent."""
    properties.setdefault("priority", None)


class _Declared:
    """What `queue_declare` returns. Each publisher declares its queue, and few of them want its length."""

    consumer_count = 0

    def __init__(self, queue: str) -> None:
        self.queue = queue

    @property
    def message_count(self) -> int:
        return control.length(Host.for_task(), self.queue)

    def __iter__(self) -> Iterator[object]:
        return iter((self.queue, self.message_count, self.consumer_count))

    def __getitem__(self, index: int) -> object:
        return tuple(self)[index] if index else self.queue


class Channel(virtual.Channel):  # type: ignore[misc]
    def prepare_message(self, body: object, priority: int | None = None, *args: Any, **kwargs: Any) -> Any:
        message = super().prepare_message(body, priority, *args, **kwargs)
        message["properties"]["priority"] = priority  # kombu makes 0 of none
        return message

    def basic_publish(self, message: dict[str, Any], exchange: str, routing_key: str, **_: object) -> None:
        properties = message["properties"]
        properties["delivery_info"] = {"exchange": exchange, "routing_key": routing_key}
        content = message["body"], message["content-type"], message["content-encoding"]
        sent = Message(*content, message["headers"], properties)
        with _as_kombus():
            if "task" in sent.headers:
                host = Host.for_task(sent.task)
                for queue in self._queues_for(host, exchange, routing_key):
                    publishing.publish(host, sent, queue)
            elif exchange.endswith(".pidbox"):
                control.call(Host.for_task(), sent)
            elif exchange != Host.for_task().celery.conf.event_exchange:  # events are left out
                raise UsageError(
                    "Queuety's transport takes only tasks, in Celery's protocol 2; for other messages and for"
                    " the result backend rpc:// keep a broker, and leave task_protocol at its default"
                )

    def queue_declare(self, queue: str | None = None, passive: bool = False, **_: object) -> _Declared:
        return _Declared(queue or "")

    def queue_purge(self, queue: str, **_: object) -> int:
        with _as_kombus():
            return control.purge(Host.for_task(), queue)

    def queue_delete(self, queue: str, *_: object, **__: object) -> None:
        """A queue is only a name."""

    def basic_consume(
        self, queue: str, no_ack: bool, callback: Callable[[Any], object], consumer_tag: str, **_: object
    ) -> None:
        if not queue.endswith(".pidbox"):
            raise UsageError(
                "only Queuety's workers take tasks from this transport, and it has no events;"
                " in the place of `celery worker` run `queuety --app module:app work`"
            )
        self.connection.on_reply = lambda reply: callback(self.Message(reply, channel=self))

    def _queues_for(self, host: Host, exchange: str, routing_key: str) -> list[str]:
        """A broker knows the bindings that workers have declared. Here the app's own settings tell them."""
        if not exchange:
            return [routing_key]
        for queue in list(host.celery.amqp.queues.values()):
            if any(each.name == exchange for each in _exchanges_of(queue)):
                queue(self).declare()
        if self.typeof(exchange).type == "fanout":
            raise UsageError(f"Queuety has no broadcasts, as {exchange} is; send the task to each queue")
        if queues := sorted(self._lookup(exchange, routing_key)):
            return queues
        raise UsageError(f"no queue in task_queues is bound to {exchange} by the routing key {routing_key}")


def _exchanges_of(queue: Any) -> list[Any]:
    return [each for each in (queue.exchange, *(binding.exchange for binding in queue.bindings)) if each]


@contextmanager
def _as_kombus() -> Iterator[None]:
    """Celery publishes again after a connection error, which would double a task that may be stored."""
    try:
        yield
    except DatabaseUnavailable as error:
        if error.may_have_committed:
            raise OperationalError(str(error)) from error
        raise


class Transport(virtual.Transport):  # type: ignore[misc]
    """For Celery's `broker_transport`. The database is the Queuety app's, or Django's."""

    Channel = Channel
    can_parse_url = True  # or kombu would warn that the URL names no host
    driver_type = driver_name = "queuety"
    connection_errors = (*virtual.Transport.connection_errors, DatabaseUnavailable)
    implements = virtual.Transport.implements.extend(exchange_type=frozenset(["direct", "topic", "fanout"]))
    on_reply: Callable[[Any], object] | None = None

    def driver_version(self) -> str:
        return __version__

    def drain_events(self, connection: object, timeout: float | None = None) -> None:
        """A control call is answered as it is published, so there is nothing to wait for."""
        if not (self.on_reply and (reply := control.next_reply())):
            raise TimeoutError
        self.on_reply(reply)
