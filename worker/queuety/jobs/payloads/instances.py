"""An instance of a class job as a payload. A worker calls the class again, with the instance's fields."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from queuety.errors import PayloadError
from queuety.jobs import payloads
from queuety.jobs.payloads.parameters import Arguments, Parameters
from queuety.wording import shortened


class Instance(dict[str, Any]):
    def __init__(self, parameters: Parameters, job: object) -> None:
        super().__init__(_fields(parameters, job))
        self._parameters = parameters
        self._job = job

    @property
    def defaults(self) -> list[str]:
        return self._parameters.at_default(self)

    def require_same_when_rebuilt(self, arguments: Arguments) -> None:
        """From the `arguments` that a worker will have."""
        kind, before = type(self._job), _as_json(arguments)
        try:
            rebuilt = kind(**arguments)
        except Exception as error:
            raise self._unfit(
                f"could not be made again from its fields ({shortened(repr(error))})"
            ) from error
        after = _as_json(_fields(self._parameters, rebuilt))
        if self._parameters.takes_any:  # and may keep that under any name
            before |= _as_json({name: each for name, each in _attributes(self._job) if name not in self})
            after |= _as_json({name: each for name, each in _attributes(rebuilt) if name not in self})
        for name, text in before.items():
            if after.get(name) != text:
                raise self._unfit(f"would have another `{name}` in the worker, which calls the class again")

    def _unfit(self, problem: str) -> PayloadError:
        kind = type(self._job).__name__
        return PayloadError(
            f"this {kind} {problem}; keep each argument unchanged in an attribute of its name,"
            f" or dispatch the arguments: app.dispatch({kind}, {{...}})"
        )


def _fields(parameters: Parameters, job: object) -> Arguments:
    return parameters.of_instance(job) | (getattr(job, "__pydantic_extra__", None) or {})


def _attributes(job: object) -> list[tuple[str, object]]:
    return list(getattr(job, "__dict__", {}).items())


def _as_json(values: Mapping[str, object]) -> dict[str, object]:
    """But for those that have none, such as a client."""
    found = {}
    for name, value in values.items():
        with suppress(PayloadError):
            found[name] = payloads.decode(payloads.encode({name: value}).text)[name]
    return found
