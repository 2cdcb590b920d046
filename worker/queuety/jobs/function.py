"""What `@app.job` makes of a function."""

import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack, cast, overload

from queuety.errors import NotFound, UsageError
from queuety.jobs import celery, labels
from queuety.jobs.definition import Definition, Seconds
from queuety.jobs.dispatch import Dispatcher
from queuety.jobs.request import DispatchOptions, DispatchRequest
from queuety.jobs.returns import Returns

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Job(Generic[P, R]):
    """Call it to run it here and now, or `dispatch` it to a worker."""

    def __init__(
        self,
        function: Callable[P, R],
        definition: Definition,
        dispatcher: Dispatcher,
        options: DispatchOptions,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name = definition.name
        self._function = function
        self._definition = definition
        self._dispatcher = dispatcher
        self._options = options
        self._request = DispatchRequest(definition.name, definition, options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """Store the job, and return its id."""
        return self._dispatcher.one(self._request, self._definition.parameters.bind(args, kwargs))

    async def adispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """`dispatch`, for async code and async connections."""
        return await self._dispatcher.aone(self._request, self._definition.parameters.bind(args, kwargs))

    @overload
    def result(self: "Job[P, Coroutine[Any, Any, T]]", job_id: int, timeout: Seconds | None = None) -> T: ...
    @overload
    def result(self, job_id: int, timeout: Seconds | None = None) -> R: ...
    def result(self, job_id: int, timeout: Seconds | None = None) -> Any:
        """Wait for the job with this id, and return what it returned.

        Raises `JobFailed` if it is buried, `JobCancelled`, `TimeoutError`, or `NotFound`.
        """
        returns = self._returns()
        return returns.decode(_stored(job_id, self._dispatcher.results.wait(job_id, timeout)))

    @overload
    async def aresult(
        self: "Job[P, Coroutine[Any, Any, T]]", job_id: int, timeout: Seconds | None = None
    ) -> T: ...
    @overload
    async def aresult(self, job_id: int, timeout: Seconds | None = None) -> R: ...
    async def aresult(self, job_id: int, timeout: Seconds | None = None) -> Any:
        returns = self._returns()
        return returns.decode(_stored(job_id, await self._dispatcher.results.wait_async(job_id, timeout)))

    def options(self, **options: Unpack[DispatchOptions]) -> "Job[P, R]":
        """The same job with these dispatch options."""
        given = cast(DispatchOptions, {name: value for name, value in options.items() if value is not None})
        if tags := given.get("tags"):
            given["tags"] = labels.tags(tags)  # an iterator can be read only once
        return Job(self._function, self._definition, self._dispatcher, self._options | given)

    def _returns(self) -> Returns:
        if self._definition.returns is None:
            raise UsageError(f"job {self.name} stores no result; write @app.job(store_result=True)")
        return self._definition.returns

    if not TYPE_CHECKING:  # which would then let any attribute pass

        def __getattr__(self, name: str) -> object:
            cure = celery.METHODS.get(name)
            raise AttributeError(f"a job has no attribute {name!r}{f'; {cure}' if cure else ''}")

    def __repr__(self) -> str:
        return f"<job {self.name}>"


def _stored(job_id: int, result: str | None) -> str:
    if result is None:
        raise NotFound(
            f"job {job_id} has completed with no result: a middleware skipped it, or the code that ran it"
            " did not have store_result=True"
        )
    return result
