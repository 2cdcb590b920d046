"""Whether a task only waits for other tasks of its job. Asyncio does not say, but the stack shows it."""

import gc
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import IntEnum
from types import AsyncGeneratorType, FrameType
from typing import Any

_JOINING = {("asyncio.taskgroups", "__aexit__"), ("asyncio.tasks", "_wait")}
_SIGNALLING = ("asyncio.locks", "asyncio.queues")


class Blocked(IntEnum):
    NO = 0
    MAYBE = 1  # as on a lock or a queue, which may be another job's
    YES = 2


def how_blocked(
    task: Any, future: Any, tasks: Collection[object], is_a_librarys: Callable[[FrameType | None], bool]
) -> Blocked:
    """`future` is what the task awaits, and `tasks` are all of the job's."""
    if future is None or future.done():
        return Blocked.NO
    if _are_among([future], tasks):
        return Blocked.YES
    frames = list(_frames(task.get_coro()))
    caller = next((frame for frame in reversed(frames) if not _module(frame).startswith("asyncio.")), None)
    if not frames or is_a_librarys(caller):
        return Blocked.NO
    module, function = _module(last := frames[-1]), last.f_code.co_name
    if (module, function) in _JOINING:
        return Blocked.YES if _are_among(last.f_locals.get("fs", ()), tasks) else Blocked.NO
    return Blocked.MAYBE if module in _SIGNALLING or function == "wait_for" else Blocked.NO


def _are_among(futures: Iterable[Any], tasks: Collection[object]) -> bool:
    """The future of `gather` has its parts as `_children`."""
    return all(
        each in tasks or each.done() or (hasattr(each, "_children") and _are_among(each._children, tasks))
        for each in futures
    )


def _frames(awaited: Any) -> Iterator[FrameType]:
    while awaited is not None:
        if frame := getattr(awaited, "cr_frame", None):
            yield frame
            awaited = awaited.cr_await
        elif generator := _generator_of(awaited):
            yield from filter(None, [generator.ag_frame])
            awaited = generator.ag_await
        else:
            return


def _generator_of(awaited: object) -> Any:
    """What an async generator gives to be awaited has no attribute that leads back to it."""
    return next((each for each in gc.get_referents(awaited) if isinstance(each, AsyncGeneratorType)), None)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
