"""Letting a step with an undo finish when another of the job's tasks fails. Cut off, it is never undone.

The step stays in its task, since sessions and context variables belong to that. So it is the task's `cancel`
that waits. A timeout, or a cancel that the job itself asks for, still strikes at once.
"""

import sys
from collections.abc import Awaitable, Callable
from types import FrameType
from typing import Any

from queuety.features.steps.checkpoints import running_step
from queuety.lazy import asyncio

_AFTER_A_FAILURE = ("asyncio.taskgroups", "queuety.worker.execute.task_scope")
_PASSING_IT_ON = ("asyncio.tasks", __name__)


async def spared(step: Awaitable[None], patience: Callable[[], float]) -> None:
    """`patience` gives the seconds for which a cancel may wait."""
    task: Any = asyncio.current_task()
    cancel, outer_step, held = task.cancel, running_step.get(), list[asyncio.TimerHandle]()

    def hold(*args: Any, **options: Any) -> Any:
        # A group inside the step calls back in the step's own context.
        is_from_outside = running_step.get() in (None, outer_step)
        if not (is_from_outside and _origin(sys._getframe()) in _AFTER_A_FAILURE and patience() > 0):
            return cancel(*args, **options)
        if not held:
            held.append(task.get_loop().call_later(patience(), deliver))
        return True

    def deliver() -> None:
        held.pop().cancel()
        cancel()

    task.cancel = hold
    try:
        await step
    finally:
        task.cancel = cancel
        if held:
            deliver()
            await asyncio.sleep(0)  # where it is raised


def _origin(frame: FrameType | None) -> object:
    while frame and frame.f_globals.get("__name__") in _PASSING_IT_ON:
        frame = frame.f_back
    return frame and frame.f_globals.get("__name__")
