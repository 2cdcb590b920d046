"""What `@app.job` makes of a function."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, ParamSpec, TypeVar, Unpack, cast

from queuety.jobs import celery
from queuety.jobs.definition import Definition
from queuety.jobs.dispatch import Dispatcher
from queuety.jobs.request import DispatchOptions, DispatchRequest

P = ParamSpec("P")
R = TypeVar("R")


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

    def options(self, **options: Unpack[DispatchOptions]) -> "Job[P, R]":
        """The same job with these dispatch options."""
        given = cast(DispatchOptions, {name: value for name, value in options.items() if value is not None})
        return Job(self._function, self._definition, self._dispatcher, self._options | given)

    if not TYPE_CHECKING:  # which would then let any attribute pass

        def __getattr__(self, name: str) -> object:
            cure = celery.METHODS.get(name)
            raise AttributeError(f"a job has no attribute {name!r}{f'; {cure}' if cure else ''}")

    def __repr__(self) -> str:
        return f"<job {self.name}>"
