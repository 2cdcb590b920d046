"""A task as a job: its options, and the row for each of its messages."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, cast

from celery.utils.time import rate
from kombu.utils import json as kombu_json
from msgspec.structs import replace

from queuety import checks
from queuety.contrib.celery import canvas, tracing
from queuety.contrib.celery.arguments import Arguments
from queuety.contrib.celery.host import Host
from queuety.contrib.celery.messages import Message, within_limit
from queuety.errors import PayloadError
from queuety.jobs import context, payloads
from queuety.jobs.context import Attempt
from queuety.jobs.definition import Definition, middleware_list
from queuety.jobs.options import DispatchOptions, JobOptions
from queuety.jobs.payloads import Payload, opaque
from queuety.jobs.request import DispatchRequest
from queuety.limits.rates import RateLimited
from queuety.models import NewJob

ENDED = "celery.ended"
JOIN = "celery.chord_join"

_ATTEMPTS_IF_RERUN = 5
_BACKOFF = (0, 1, 5)  # after a crash
_MAPS = ("celery.map", "celery.starmap", "celery.chunks")


class TaskJob(Definition):
    follow_up = ENDED
    begins_its_transaction = True

    def __init__(self, host: Host, name: str, task: Any) -> None:
        """`task` is None in a process that knows it only by its name."""
        self.host, self.task = host, task
        self.signature = Arguments(task and task.run, passes_them_on=name in _MAPS)
        options = host.configuration.options_for(name, task)
        # celery-once takes its lock as it publishes, and a rollback would leave that behind.
        joins = host.configuration.join_transactions and not hasattr(task, "once_backend")
        self.joins_transactions = bool(options.pop("join_transactions", joins))
        reruns = host.configuration.rerun_after_crash or options.get("atomic") or (task and task.acks_late)
        defaults = {"max_attempts": _ATTEMPTS_IF_RERUN if reruns else 1} if task else {}  # or a worker says
        # Its own limits are kept by `tracing`, and Celery alone retries its errors.
        fixed = {"name": name, "timeout": 0, "backoff": _BACKOFF, "give_up_on": BaseException}
        fixed |= {"queue": host.queue_of(name, task), "priority": host.priorities.of(task and task.priority)}
        if spacing := self._spacing():
            options["middleware"] = _after(RateLimited(1, spacing), options.get("middleware", ()))
        super().__init__(
            self._stand_in(),
            cast(JobOptions, defaults | options | fixed),
            built_in=name.startswith("celery."),
        )

    @classmethod
    def of(cls, host: Host, name: str) -> "TaskJob":
        task = host.celery.tasks.get(name)
        if not isinstance(job := host.jobs.get(name), cls) or job.task is not task:
            job = host.jobs[name] = cls(host, name, task)
        return job

    def arguments(self, payload: Payload, types: str | None, *, ignore_unknown: bool) -> dict[str, Any]:
        if (message := Message.of(payload)) is None:
            return super().arguments(payload, types, ignore_unknown=ignore_unknown)
        request = tracing.receive(self.host, self.task, message)
        return self.signature.defaults | self.signature.named(request.args, request.kwargs)

    def call(self, job: Any, arguments: dict[str, Any]) -> object:
        if self.name in _MAPS:
            context.attempt().passed_on = self._calls(arguments)
        try:
            return tracing.run(self.host, self.task, self, arguments)
        except Exception:
            if self.name == JOIN:  # its follow-up fails the chord
                context.attempt().effects = None
            raise

    def output(self, payload: Payload, returned: object) -> str | None:
        return tracing.as_committed(self.host, self.task, returned) if self.atomic else None

    def redelivery(self, attempt: Attempt) -> NewJob:
        """The row for its message once more, at the back of its queue."""
        claim = attempt.claim
        if (message := Message.of(attempt.payload)) is None:
            row = NewJob(self.name, claim.payload or "", claim.queue, self.priority, types=claim.types)
            return replace(
                row, limits=replace(self.limits, group=claim.group), is_encrypted=claim.is_encrypted
            )
        message.properties.setdefault("delivery_info", {})["redelivered"] = True
        return MessageRequest.again(self.host, message, claim.queue, attempt).row({})

    def _with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.signature.defaults | arguments

    def _calls(self, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        """Of a map: the arguments of each call, by name."""
        with suppress(LookupError, TypeError):  # the task itself then says what is wrong
            signature = TaskJob.of(self.host, arguments["task"]["task"]).signature
            calls = ([each] if self.name == _MAPS[0] else each for each in arguments["it"])
            return [signature.named(each, {}) for each in calls if isinstance(each, list | tuple)]
        return []

    def _spacing(self) -> float:
        """Seconds between two starts."""
        is_limited = (
            self.task and self.task.name != JOIN and not self.host.celery.conf.worker_disable_rate_limits
        )
        per_second = rate(self.task.rate_limit) if is_limited else 0
        return 1 / per_second if per_second else 0

    def _stand_in(self) -> Callable[..., None]:
        """It tells the definition the names of the arguments. Nothing calls it."""

        def task(**_: object) -> None: ...

        vars(task)["__signature__"] = self.signature.by_keyword
        task.__module__ = type(self.task).__module__
        return task


def _after(first: RateLimited, others: Any) -> object:
    if not callable(others):
        return (first, *middleware_list(others))

    def layers(**arguments: object) -> object:
        return (first, *middleware_list(others(**arguments)))

    vars(layers)["__wrapped__"] = others  # so it is given the arguments that this one names
    return layers


class MessageRequest(DispatchRequest):
    """The dispatch of one message."""

    def __init__(self, host: Host, message: Message, queue: str, **more: Any) -> None:
        self.job = job = TaskJob.of(host, checks.handler(message.task))
        self._host, self._message = host, message
        priority = host.priorities.of(message.properties.get("priority"))
        options: DispatchOptions = {"queue": queue, "priority": priority, "at": self._due(), **more}  # type: ignore[typeddict-item]
        super().__init__(job.name, job, options, host.app._registry.keyring)
        self.template = replace(self.template, tags=message.tags, checked=job.task is not None)

    @classmethod
    def again(cls, host: Host, message: Message, queue: str, attempt: Attempt) -> "MessageRequest":
        """To rewrite the running job's row with. It is no duplicate of itself."""
        return cls(host, message, queue, unique=False, encrypted=attempt.cipher.is_encrypted or None)

    def row(self, payload: Mapping[str, object]) -> NewJob:
        job, message = self.template, self._message
        if self._draft.for_each_payload:
            args, kwargs, _ = message.own_payload
            named = self.job.signature.named(args, kwargs)
            call = self._as_json(named) if self._draft.options.get("unique") is True else ""
            job = self._completed(replace(job, payload=call), named)
        if message.content_type not in self._host.accept:
            _, _, embed = message.own_payload
            own = {"options": {"chord": embed.get("chord")}}
            message = replace(message, waiting=tuple(canvas.ids_in([own, *(embed.get("chain") or ())])))
        job = self.stored_form(replace(job, payload=opaque.encode(message.content, self._shown())))
        within_limit(job.payload, f"the message for task {job.handler}")
        return job

    def _shown(self) -> Mapping[str, object]:
        """A test that captures it compares the arguments themselves."""
        headers, signature = self._message.headers, self.job.signature
        if self._host.app._dispatcher.recorder:
            with suppress(PayloadError):
                return payloads.decode(payloads.encode(signature.named(*self._message.own_payload[:2])).text)
        return signature.shown(headers.get("argsrepr"), headers.get("kwargsrepr"))

    def _due(self) -> datetime | None:
        """One that expires before its ETA is revoked then."""
        zone = self._host.celery.timezone
        if eta := self._message.time("eta", zone):
            eta = min(eta, self._message.time("expires", zone) or eta)
        return eta if eta and eta > datetime.now(UTC) else None

    def _as_json(self, named: Mapping[str, object]) -> str:
        try:
            return str(kombu_json.dumps(named))
        except (TypeError, ValueError) as error:
            raise PayloadError(
                f"unique=True of task {self.job.name} compares its arguments as JSON, and {error};"
                " give it a function that returns a key"
            ) from None
