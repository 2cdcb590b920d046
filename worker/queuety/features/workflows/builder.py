"""Writing a plan down, and starting runs of it."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, Self

from msgspec.structs import replace

from queuety import checks
from queuety.db import bridge
from queuety.errors import UsageError
from queuety.features.encryption.state import encrypt
from queuety.features.workflows import plan, progress
from queuety.features.workflows.plan import MAX_STATE_BYTES, MAX_STEPS, Call, ForEach, Stage, Steps, Wait
from queuety.features.workflows.step import Step
from queuety.jobs import payloads
from queuety.jobs.dispatch import Dispatcher
from queuety.jobs.function import Job
from queuety.jobs.registry import Registry
from queuety.models import Seconds

AnyStep = Step[Any] | Job[..., Any] | type | str


class Workflow:
    """A plan of steps that share a state. Make one with `app.workflow`.

    Each method that adds a stage returns a new workflow, and leaves this one unchanged.
    """

    def __init__(
        self, name: str, max_cost_units: int | None, registry: Registry, dispatcher: Dispatcher
    ) -> None:
        self.name = checks.name("the workflow's name", name, 255)
        self._max_cost = None if max_cost_units is None else checks.max_cost_units(max_cost_units)
        self._registry = registry
        self._dispatcher = dispatcher
        self._stages: tuple[Stage, ...] = ()

    def then(self, step: AnyStep) -> Self:
        """Add a stage that runs one step or job, and merges what it returns into the state."""
        return self.parallel(step)

    def parallel(self, *steps: AnyStep) -> Self:
        """Add a stage that runs these steps at once. What they return is merged in the order given."""
        if not steps:
            raise UsageError("parallel() needs steps; name at least one")
        return self._with(Steps(tuple(map(self._call, steps))))

    def for_each(
        self,
        key: str,
        step: AnyStep,
        *,
        into: str | None = None,
        on_error: Literal["fail", "continue"] = "fail",
        errors_into: str | None = None,
    ) -> Self:
        """Add a stage that runs a step once for each item of a list.

        Args:
            key: The key of the list in the state. It may have up to 20,000 items.
            step: It gets its item as `state["item"]`, and the item's position as `state["index"]`.
            into: The key that gets the list of return values, in the items' order.
            on_error: With `"continue"`, a buried item does not fail the run, and its value is None.
            errors_into: With `"continue"`, the key that gets the list of failed items and their errors.
        """
        into = None if into is None else checks.name("into", into, 255)
        errors_into = None if errors_into is None else checks.name("errors_into", errors_into, 255)
        if on_error not in ("fail", "continue"):
            raise UsageError(f'on_error must be "fail" or "continue", not {on_error!r}')
        if errors_into and (on_error == "fail" or errors_into == into):
            raise UsageError('errors_into needs on_error="continue", and another name than into')
        key = checks.name("the key of for_each", key, 255)
        return self._with(ForEach(key, self._call(step), into, on_error == "continue", errors_into))

    def delay(self, seconds: Seconds) -> Self:
        """Add a stage that waits this long. It occupies no worker."""
        return self._with(Wait(None, checks.delay("delay", seconds)))

    def wait_for_signal(self, name: str, *, timeout: Seconds | None = None) -> Self:
        """Add a stage that waits for `app.workflows.signal`, and merges the signal's data into the state.

        The run fails if the signal does not come within `timeout`.
        """
        seconds = None if timeout is None else checks.seconds("timeout", timeout, positive=True)
        return self._with(Wait(checks.signal(name), seconds))

    def dispatch(
        self,
        state: Mapping[str, object] | None = None,
        *,
        queue: str | None = None,
        connection: Any = None,
        metadata: Mapping[str, object] | None = None,
    ) -> int:
        """Start a run, and return its id.

        Args:
            state: The first state.
            queue: Overrides the queues of all steps.
            connection: Your own connection or session. The run exists only if you commit.
            metadata: Every step gets this as `current_job().metadata`.
        """
        with self._starting(state, queue, metadata) as start:
            return start(self._dispatcher.connection(connection))

    async def adispatch(
        self,
        state: Mapping[str, object] | None = None,
        *,
        queue: str | None = None,
        connection: Any = None,
        metadata: Mapping[str, object] | None = None,
    ) -> int:
        """The async form of `dispatch`. It also takes an async connection or session."""
        with self._starting(state, queue, metadata) as start:
            return await bridge.run(start, self._dispatcher.connection(connection))

    def __repr__(self) -> str:
        return f"<workflow {self.name}>"

    @contextmanager
    def _starting(
        self, state: Mapping[str, object] | None, queue: str | None, given: Mapping[str, object] | None
    ) -> Iterator[Callable[[Any], int]]:
        """Check a run, and yield what starts it on a connection."""
        if not self._stages:
            raise UsageError(f"the workflow {self.name} is empty; use what .then(step) returns")
        text = payloads.pack({} if state is None else state, "state", MAX_STATE_BYTES)
        queue = None if queue is None else checks.queue(queue)
        payloads.encode_metadata(given := {} if given is None else given)
        hooked = self._dispatcher.hooked(
            payloads.Metadata(given, self.name, queue or _first_queue(self._stages))
        )
        with hooked as metadata:
            stages = _routed(self._stages, queue, payloads.encode_metadata(metadata))

            def start(connection: Any) -> int:
                if recorder := self._dispatcher.recorder:
                    return recorder.record_run(self.name, text)
                lists = plan.encrypted_lists(stages)
                stored = text if lists is None else encrypt(self._registry.keyring, text, lists)
                metadata.id = run_id = self._dispatcher.write(
                    connection,
                    lambda db: progress.start(db, self.name, stages, self._max_cost, stored),
                    atomic=True,
                )
                return run_id

            yield start

    def _with(self, stage: Stage) -> Self:
        longer = copy.copy(self)
        longer._stages = (*self._stages, stage)
        if sum(len(plan.calls(each)) or 1 for each in longer._stages) > MAX_STEPS:
            raise UsageError(f"the workflow {self.name} has more than {MAX_STEPS:,} steps; use for_each")
        return longer

    def _call(self, step: AnyStep) -> Call:
        if isinstance(step, type):
            found = next((each for each in self._registry.own if each.target is step), None)
        else:
            found = self._registry.find(step if isinstance(step, str) else getattr(step, "name", ""))
        if found is None or found.built_in:
            name = getattr(step, "__name__", step)
            raise UsageError(f"{name!r} is not a step or job of this app; give it @app.step or @app.job")
        if found.is_step:
            return Call(
                found.name,
                found.queue,
                found.priority,
                found.max_attempts,
                found.limits,
                found.has_failed_hook,
                encrypted=() if found.is_encrypted else None,
            )
        job = (
            step._request if isinstance(step, Job) else self._dispatcher.request(found.name, {})
        ).step_row()
        return Call(
            job.handler,
            job.queue,
            job.priority,
            job.max_attempts,
            job.limits,
            job.has_failed_hook,
            encrypted=() if job.is_encrypted else None,
        )


def _first_queue(stages: tuple[Stage, ...]) -> str:
    return next((call.queue for stage in stages for call in plan.calls(stage)), "default")


def _routed(stages: tuple[Stage, ...], queue: str | None, metadata: str | None) -> list[Stage]:
    """A wait's timer goes to the queue of the step before it, where a worker is known to be."""
    last, lists = queue or _first_queue(stages), plan.encrypted_lists(stages)
    routed: list[Stage] = []
    for stage in stages:
        calls = tuple(
            replace(call, queue=queue or call.queue, metadata=metadata, encrypted=lists)
            for call in plan.calls(stage)
        )
        last = calls[-1].queue if calls else last
        match stage:
            case Steps():
                routed.append(Steps(calls))
            case ForEach():
                routed.append(replace(stage, call=calls[0]))
            case Wait():
                routed.append(replace(stage, queue=last))
    return routed
