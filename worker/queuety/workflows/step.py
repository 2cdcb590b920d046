"""A step: a job whose one argument is its run's state, and whose return value is kept."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from queuety.errors import Bury, NewerRelease, PayloadError, UsageError
from queuety.jobs import context
from queuety.jobs import payload as payloads
from queuety.jobs.definition import Definition, JobOptions, Needless
from queuety.jobs.parameters import Arguments, Parameters, signature
from queuety.jobs.payload import Payload
from queuety.middleware.gated import Blocked
from queuety.models import Reason
from queuety.storage import workflows
from queuety.storage.session import Session
from queuety.workflows import progress, step_options
from queuety.workflows.plan import MAX_STATE_BYTES, State

R = TypeVar("R")


class Step(Generic[R]):
    """What `@app.step` makes of a function. Call it to run it here and now."""

    def __init__(self, function: Callable[[State], R], name: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name = name
        self._function = function

    def __call__(self, state: State) -> R:
        return self._function(state)

    def __repr__(self) -> str:
        return f"<step {self.name}>"


class StepDefinition(Definition):
    is_step = True
    _last_input: tuple[object, str] | None = None

    def __init__(self, target: Callable[..., Any], options: JobOptions, *, built_in: bool = False) -> None:
        if inspect.isclass(target):
            options = step_options.with_those_of_class(target, options)
        super().__init__(target, options, built_in=built_in)

    def arguments(self, payload: Payload, *, ignore_unknown: bool) -> Arguments:
        if not isinstance(run_id := payload.get("run"), int):
            raise PayloadError(f"{self.name} is a workflow step; dispatch a workflow that has it")
        attempt = context.attempt()
        item = {key: payload[key] for key in ("item", "index") if key in payload}

        def read(db: Session) -> str:
            if (stage := progress.live_stage(db, run_id)) is None:
                raise Needless
            if not item:
                return workflows.step_input(db, run_id)
            # All items of a stage get the same input, so a worker fetches it once.
            place, kept = (attempt.backend, run_id, stage), self._last_input
            if kept is None or kept[0] != place:
                kept = self._last_input = place, workflows.step_input(db, run_id)
            return kept[1]

        try:
            return {"state": payloads.decode(attempt.transact(read)) | item}
        except NewerRelease:
            raise Blocked(Reason.NEWER_RELEASE, progress.NEWER_RUN_SECONDS) from None

    def build(self, arguments: Arguments) -> Any:
        return self.target() if self.is_class else super().build(arguments)

    def call(self, job: Any, arguments: Arguments) -> object:
        return job.handle(arguments["state"]) if self.is_class else self.target(job.state)

    def output(self, payload: Payload, returned: object) -> str:
        """What cannot be kept buries the step: running it again would only repeat its effects."""
        if "index" in payload:
            returned = {"result": returned}
        elif not isinstance(returned, Mapping | None):
            raise Bury(f"the step returned a {type(returned).__name__}; return a dict, or None")
        try:
            return payloads.encode(returned or {}, "returned state", MAX_STATE_BYTES)
        except PayloadError as error:
            raise Bury(str(error)) from None

    def _parameters(self) -> Parameters:
        try:
            if self.is_class:
                inspect.signature(self.target).bind()
                signature(self.name, self.target.handle, self.injected).bind("self", "state")  # type: ignore[attr-defined]
            else:
                signature(self.name, self.target, self.injected).bind("state")
        except TypeError as error:
            raise UsageError(f"step {self.name} must take the state and nothing else ({error})") from None
        return Parameters(self.name, _pass)

    def _with_defaults(self, arguments: Arguments) -> Arguments:
        return arguments


def timer() -> Definition:
    """Does nothing. That it has run tells its run that the time is up."""
    return StepDefinition(_pass, {"name": workflows.TIMER, "timeout": 5}, built_in=True)


def _pass(state: State) -> None:
    pass
