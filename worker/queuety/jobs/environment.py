"""What a framework does around each job, as it does around each request."""

from collections.abc import Awaitable
from contextlib import AbstractContextManager, nullcontext


class Environment:
    """This one does nothing. Unlike a middleware, an environment costs an async job no thread."""

    def on_thread(self) -> AbstractContextManager[None]:
        """Lasts while a thread runs a job with its middleware, or waits for the loop to run it."""
        return nullcontext()

    def on_loop(self, job: Awaitable[object]) -> Awaitable[object]:
        """What the loop awaits in the place of an async job."""
        return job
