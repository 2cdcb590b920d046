"""Dispatch options, and how they combine with a job's own."""

import copy
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Self, TypedDict
from uuid import UUID

from msgspec.structs import replace

from queuety import checks
from queuety.errors import UsageError
from queuety.features import unique
from queuety.jobs import celery, labels, payloads, scheduling
from queuety.jobs.definition import Definition
from queuety.jobs.payloads.parameters import Arguments
from queuety.jobs.scheduling import Scheduling
from queuety.models import Limits, NewJob, Priority, Seconds

Prepared = tuple[str, str | None, tuple[str, ...], str | None]  # payload text, group, unique keys, order key

_NOT_AN_OPTION = "the job's arguments go in the payload, which is a dict"
_INSTEAD = celery.OPTIONS | {"fair": "fair is an option of the job, so write @app.job(fair=True)"}


class DispatchOptions(TypedDict, total=False):
    """The keywords of `job.options` and `app.dispatch`. They override the job's own `JobOptions`.

    None is the same as leaving an option out. A length of time is seconds or a `timedelta`.

    Attributes:
        queue: The queue to put the job in.
        priority: A `Priority`, its name, or 0 to 3.
        delay: How long to wait before the job is due.
        at: When the job is due, with a time zone.
        max_attempts: How often it may run before it is buried.
        unique: True or a key. If an equal job is waiting or running, return its id and store nothing.
        after: The id of a job that must complete first.
        concurrency_group: The group that the limit applies to.
        concurrency_limit: How many jobs of the group may run at once.
        cost_units: The job's cost against the budgets of its queue and group.
        connection: Your own connection or session. The job exists only if you commit.
        tags: Up to 20 labels to find the job by.
        metadata: Up to 8 KiB of JSON, which the job reads from `current_job().metadata`.
        expires: Cancel the job if it has not started this long after its dispatch, or by this time.
        debounce: With `unique`, run the last dispatch once no other has come for this long.
        debounce_max: The longest that `debounce` may delay the job.
        order_key: Jobs with the same key run one at a time, in dispatch order.
    """

    queue: str | None
    priority: Priority | int | str | None
    delay: Seconds | None
    at: datetime | None
    max_attempts: int | None
    unique: bool | str | UUID | None
    after: int | None
    concurrency_group: str | None
    concurrency_limit: int | None
    cost_units: int | None
    connection: Any
    tags: str | Sequence[str] | None
    metadata: Mapping[str, object] | None
    expires: Seconds | datetime | None
    debounce: Seconds | None
    debounce_max: Seconds | None
    order_key: str | int | UUID | None


class DispatchRequest:
    """A handler with its options checked and settled, ready to make a row of each payload."""

    def __init__(self, handler: str, definition: Definition | None, options: DispatchOptions) -> None:
        checks.known_options(
            "dispatch option", options, DispatchOptions.__annotations__, _NOT_AN_OPTION, _INSTEAD
        )
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        if "delay" in given and "at" in given:
            raise UsageError("delay= and at= both say when the job is due; give one of them")
        if isinstance(given.get("delay"), datetime):
            raise UsageError("delay must be a length of time; for a datetime use at=")
        self.connection = given.get("connection")
        self._rules = rules = (definition.scheduling if definition else Scheduling()).given(given)
        self.unique = bool(rules.unique)
        self.ordered = rules.order_key is not None
        self.metadata = given.get("metadata", {})
        self._definition = definition
        own = NewJob(checks.handler(handler), "")
        if definition and definition.is_step:
            raise UsageError(f"{definition.name} is a workflow step; dispatch a workflow that has it")
        if definition:
            own = NewJob(
                *(definition.name, "", definition.queue, definition.priority),
                *(definition.max_attempts, definition.limits),
                checked=True,
                has_failed_hook=definition.has_failed_hook,
            )
        group, limit = given.get("concurrency_group", own.limits.group), given.get("concurrency_limit")
        self._computes_group = group is None and definition is not None and definition.computes_group
        if group is None and limit is not None and not self._computes_group:
            group = checks.own_group(own.handler)
        self._template = replace(
            own,
            queue=checks.queue(given.get("queue", own.queue)),
            priority=checks.priority(given.get("priority", own.priority)),
            max_attempts=checks.max_attempts(given.get("max_attempts", own.max_attempts)),
            delay=checks.delay("delay", given.get("delay", rules.debounce or 0)),
            at=checks.moment("at", given["at"]) if "at" in given else None,
            tags=labels.tags(given["tags"]) if "tags" in given else (),
            metadata=labels.encode_metadata(given["metadata"]) if "metadata" in given else None,
            after=checks.whole("after (a job id)", given["after"], 2**63) if "after" in given else None,
            expires=rules.expires,
            debounce_max=rules.longest_debounce,
            limits=Limits(
                None if group is None else checks.group(group),
                own.limits.limit if limit is None else checks.concurrency_limit(limit),
                checks.cost_units(given.get("cost_units", own.limits.cost)),
            ),
        )
        job = self._template
        rules.check_with(delay=job.delay if "delay" in given else None, at=job.at, after=job.after)

    @property
    def after(self) -> int | None:
        return self._template.after

    @property
    def atomic(self) -> bool:
        """Whether one job takes several statements."""
        return self.unique or self.ordered or bool(self._template.tags or self._template.expires)

    def labelled(self) -> labels.Metadata:
        """A copy of the metadata, for the app's hooks to add to."""
        return labels.Metadata(self.metadata, self._template.handler, self._template.queue)

    def with_metadata(self, metadata: labels.Metadata) -> Self:
        other = copy.copy(self)
        other._template = replace(self._template, metadata=labels.encode_metadata(metadata))
        return other

    def prepare(self, payload: Mapping[str, object]) -> Prepared:
        """Check a payload as the worker will read it."""
        text = payloads.encode(payload)
        group, arguments, order_key = self._template.limits.group, {}, self._rules.order_key
        if self._definition:
            arguments = self._definition.parameters.checked(payload, payloads.decode(text))
            if self._computes_group:
                group = self._definition.group_for(arguments)
        return (
            text,
            group,
            self._unique_keys(text, arguments) if self.unique else (),
            scheduling.key_for("order_key", order_key, arguments) if order_key else None,
        )

    def _unique_keys(self, text: str, arguments: Arguments) -> tuple[str, ...]:
        handler, key = self._template.handler, self._rules.unique
        if isinstance(key, bool):
            return unique.keys(handler, payloads.decode(text), self._definition)
        if (name := scheduling.key_for("unique", key, arguments)) is not None:
            return unique.named_keys(handler, name, self._definition)
        if self._rules.debounce is not None:
            raise UsageError(f"debounce needs a key, and the function in unique= of {handler} returned None")
        return ()

    def recurring_row(self, payload: Mapping[str, object]) -> NewJob:
        own_unique = self._definition.scheduling.unique if self._definition else False
        if (self.unique and self._rules.unique != own_unique) or self.after or self.connection is not None:
            raise UsageError('a scheduled job takes no unique, after or connection; see overlap="skip"')
        if self._template.at:
            raise UsageError("a scheduled job takes no at=; its schedule says when it is due")
        return self.row(self.prepare(payload), None)

    def step_row(self) -> NewJob:
        """The options of a job that is a step of a workflow."""
        job = self._template
        if self.atomic or job.delay or job.at or job.after or job.metadata or self.connection is not None:
            raise UsageError(
                f"the workflow decides when step {job.handler} starts; remove unique, debounce, order_key,"
                " expires, delay, at, after, tags, metadata and connection"
            )
        return job

    def row(self, prepared: Prepared, after: int | None) -> NewJob:
        text, group, keys, order_key = prepared
        job, limits = self._template, self._template.limits
        if group != limits.group:
            limits = replace(limits, group=group)
        return NewJob(
            job.handler,
            text,
            job.queue,
            job.priority,
            job.max_attempts,
            limits,
            job.delay,
            after,
            keys,
            job.checked,
            job.has_failed_hook,
            at=job.at,
            tags=job.tags,
            metadata=job.metadata,
            expires=job.expires,
            order_key=order_key,
            debounce_max=job.debounce_max,
        )
