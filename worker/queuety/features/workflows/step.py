"""A step: a job that takes its run's state, or its arguments from that, and whose return value is kept."""

import functools
import inspect
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar

from queuety.errors import Bury, PayloadError, Unstorable, UsageError
from queuety.features.workflows import step_options
from queuety.features.workflows.plan import MAX_STATE_BYTES, State
from queuety.features.workflows.sql import runs
from queuety.features.workflows.step_input import StepInput
from queuety.jobs import payloads
from queuety.jobs.definition import Definition
from queuety.jobs.options import JobOptions
from queuety.jobs.payloads import Payload, annotations
from queuety.jobs.payloads.parameters import Arguments, Parameters, signature

R = TypeVar("R")

_NOUN = "returned state"

log = logging.getLogger("queuety")


class UnstorableOutput(Bury, Unstorable):
    """The state cannot hold what a step has returned."""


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

    def __init__(self, target: Callable[..., Any], options: JobOptions, *, built_in: bool = False) -> None:
        if inspect.isclass(target):
            options = step_options.with_those_of_class(target, options)
        super().__init__(target, options, built_in=built_in)
        self._input = StepInput()

    def arguments(self, payload: Payload, types: str | None, *, ignore_unknown: bool) -> Arguments:
        if not isinstance(payload.get("run"), int):
            raise PayloadError(f"{self.name} is a workflow step; dispatch a workflow that has it")
        return {"state": self._input.state(payload, types)}

    def build(self, arguments: Arguments) -> Any:
        return self.target() if self.is_class else super().build(arguments)

    def call(self, job: Any, arguments: Arguments) -> object:
        return job.handle(arguments["state"]) if self.is_class else self.target(job.state)

    def output(self, payload: Payload, returned: object) -> str:
        if "index" not in payload and not isinstance(returned, Mapping | None):
            raise UnstorableOutput(f"the step returned a {type(returned).__name__}; return a dict, or None")
        return _output({"result": returned} if "index" in payload else returned or {})

    def _parameters(self) -> Parameters:
        try:
            if self.is_class:
                annotations.signature(self.target).bind()
                signature(self.name, self.target.handle, self.injected).bind("self", "state")  # type: ignore[attr-defined]
            else:
                signature(self.name, self.target, self.injected).bind("state")
        except TypeError as error:
            raise UsageError(f"step {self.name} must take the state and nothing else ({error})") from None
        return Parameters(self.name, _pass)

    def _with_defaults(self, arguments: Arguments) -> Arguments:
        return arguments


class JobAsStep(Definition):
    """An ordinary job in a workflow. It takes its arguments from the state, by name."""

    def __init__(self, job: Definition) -> None:
        vars(self).update(vars(job))
        self._input = StepInput()

    def arguments(self, payload: Payload, types: str | None, *, ignore_unknown: bool) -> Arguments:
        fields = self._input.fields(payload, types, self.parameters.taken_from)
        plain = {name: each.plain for name, each in fields.items()}
        found = {name: each.shape for name, each in fields.items()}
        try:
            return self.parameters.checked(payloads.restored(fields), plain, found)
        except PayloadError as error:
            raise PayloadError(f"{error}; as a step it takes its arguments from the run's state") from None

    def output(self, payload: Payload, returned: object) -> str:
        """What is no dict goes into the state under the job's name."""
        if "index" in payload:
            return self._kept({"result": returned}, returned)
        if isinstance(returned, Mapping | None):
            return self._kept(returned or {}, returned)
        if not self.returns and (error := payloads.why_not_json(returned, MAX_STATE_BYTES)):
            # Such as the response of its last call, which nobody has asked for.
            log.warning("what %s returned is left out of its run's state: it %s", self.name, error)
            return "{}"
        return self._kept({self.name: returned}, returned)

    def _kept(self, output: object, returned: object) -> str:
        """A class that the return annotation names is kept as its JSON, for a later job that names it too."""
        try:
            return _output(output)
        except UnstorableOutput:
            with suppress(PayloadError):
                if self.returned.restores(returned):
                    return payloads.encode(output, _NOUN, MAX_STATE_BYTES).packed
            raise


def _output(returned: object) -> str:
    """What cannot be kept buries the step: running it again would only repeat its effects."""
    try:
        return payloads.pack(returned, _NOUN, MAX_STATE_BYTES)
    except PayloadError as error:
        raise UnstorableOutput(str(error)) from None


def timer() -> Definition:
    """Does nothing. That it has run tells its run that the time is up."""
    return StepDefinition(_pass, {"name": runs.TIMER, "timeout": 5}, built_in=True)


def _pass(state: State) -> None:
    pass
