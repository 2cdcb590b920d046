"""Running jobs in a thread that has an event loop running, as an async test and a notebook do."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def suspended() -> Iterator[None]:
    """Hide that loop, which a blocking call has stopped anyway.

    So an async job gets its loop, and a plain one may call `asyncio.run` or Django's ORM, as in a worker.
    These are the functions that asyncio exports for other implementations of loops and tasks.
    """
    with ExitStack() as stack:
        if loop := asyncio._get_running_loop():
            if task := asyncio.current_task():
                asyncio._leave_task(loop, task)
                stack.callback(asyncio._enter_task, loop, task)
            asyncio._set_running_loop(None)
            stack.callback(asyncio._set_running_loop, loop)
        yield
