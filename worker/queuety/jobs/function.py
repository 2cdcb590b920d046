"""What `@app.job` makes of a function."""

import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack, cast, overload

from queuety.errors import NotFound, UsageError
from queuety.features import tags
from queuety.jobs import hints
from queuety.jobs.definition import Definition
from queuety.jobs.dispatch import Dispatcher
from queuety.jobs.options import DispatchOptions, without_none
from queuety.jobs.payloads.returns import Returns
from queuety.jobs.request import DispatchRequest
from queuety.models import Seconds

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Job(Generic[P, R]):
    """A function under `@app.job`. Call it to run it directly, or `dispatch` it to a worker.

    Attributes:
        name (str): The name that its rows are stored under.
    """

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
        self._request = DispatchRequest(definition.name, definition, options, dispatcher.keyring)
        dispatcher.named_queues.add(self._request.template.queue)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """Store a call with these arguments for a worker to run, and return the job's id.

        Raises `PayloadError` if an argument does not fit, or would not reach the job unchanged.
        """
        return self._dispatcher.one(self._request, self._definition.parameters.bind(args, kwargs))

    async def adispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """The async form of `dispatch`. It also works with an async connection or session."""
        return await self._dispatcher.aone(self._request, self._definition.parameters.bind(args, kwargs))

    @overload
    def result(self: "Job[P, Coroutine[Any, Any, T]]", job_id: int, timeout: Seconds | None = None) -> T: ...
    @overload
    def result(self, job_id: int, timeout: Seconds | None = None) -> R: ...
    def result(self, job_id: int, timeout: Seconds | None = None) -> Any:
        """Wait for a job, and return what it returned. It needs `store_result=True`.

        Raises:
            JobFailed: The job was buried.
            JobCancelled: The job was cancelled.
            TimeoutError: `timeout` has passed. The job is not affected.
            NotFound: The id is unknown, purged or not yet committed, or a middleware skipped the job.
            UsageError: It was called inside a job.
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
        """The async form of `result`."""
        returns = self._returns()
        return returns.decode(_stored(job_id, await self._dispatcher.results.wait_async(job_id, timeout)))

    def options(self, **options: Unpack[DispatchOptions]) -> "Job[P, R]":
        """Return a copy of the job with these `DispatchOptions`, as in `job.options(delay=60).dispatch()`."""
        given = cast(DispatchOptions, without_none(options))
        if named := given.get("tags"):
            given["tags"] = tags.checked(named)  # an iterator can be read only once
        return Job(self._function, self._definition, self._dispatcher, self._options | given)

    def _returns(self) -> Returns:
        if self._definition.returns is None:
            raise UsageError(f"job {self.name} stores no result; write @app.job(store_result=True)")
        return self._definition.returns

    if not TYPE_CHECKING:  # which would then let any attribute pass

        def __getattr__(self, name: str) -> object:
            cure = hints.METHODS.get(name)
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
