"""What a job that was stopped has left running: threads, subprocesses, and work in pools."""

import gc
import math
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import psutil

from queuety.models import OUR_THREADS
from queuety.worker.execute.thread_calls import OUR_CALL

_LOOK_SECONDS = 0.05
_REST_FACTOR = 3  # a look at a large heap holds the interpreter for long
_CLOCK_TICK = 0.01  # of a process's start time


@dataclass(slots=True, eq=False)
class _Stopped:
    """An attempt that waits for its leftovers."""

    threads_before: Collection[threading.Thread]
    calls: Collection[Future[Any]]
    began: float
    on_end: Callable[[], object]
    work: list[Any] | None = None  # in pools; known once its threads have ended, which may have added to it


class Leftovers:
    """For one worker. One thread looks for all of its attempts, since a thousand may time out together."""

    def __init__(self, *, after_hooks: bool) -> None:
        self._hooks_work = _work_in_pools() if after_hooks else []
        self._new: SimpleQueue[_Stopped] = SimpleQueue()
        self._starting = threading.Lock()  # taken for good by whoever starts the thread

    def watch(
        self,
        threads_before: Collection[threading.Thread],
        calls: Collection[Future[Any]],
        began: float,
        on_end: Callable[[], object],
    ) -> None:
        """Call `on_end` when they have ended. If they do not, the supervisor kills this worker, and them too.

        What is older than `began`, on the monotonic clock, is a hook's or an earlier job's. What is younger
        may be a neighbour's, but nothing tells that. `calls` are those of `asyncio.to_thread`.
        A pool may be older than the job, so all of its work counts, but for the start hooks'.
        """
        self._new.put(_Stopped(threads_before, [call for call in calls if not call.cancel()], began, on_end))
        if self._starting.acquire(blocking=False):
            threading.Thread(target=self._run, name=f"{OUR_THREADS}leftovers", daemon=True).start()

    def _run(self) -> None:
        waiting: list[_Stopped] = []
        while True:
            waiting += [self._new.get() for _ in range(self._new.qsize() or not waiting)]
            began = time.thread_time()
            self._look([each for each in waiting if each.work is None and all(c.done() for c in each.calls)])
            ended = {each for each in waiting if each.work is not None and not any(map(_is_owed, each.work))}
            waiting = [each for each in waiting if each not in ended]
            for each in ended:
                each.on_end()
            time.sleep(max(_LOOK_SECONDS, _REST_FACTOR * (time.thread_time() - began)))

    def _look(self, stopped: Collection[_Stopped]) -> None:
        if not stopped:
            return
        threads = {each for each in threading.enumerate() if not _is_idle_or_ours(each)}
        newest = max(_starts_of_subprocesses(), default=-math.inf) - _process_clock() + time.monotonic()
        if clear := [
            each
            for each in stopped
            if newest < each.began - _CLOCK_TICK and all(thread in each.threads_before for thread in threads)
        ]:
            work = [result for result in _work_in_pools() if result not in self._hooks_work]
            for each in clear:
                each.work = work


def _is_idle_or_ours(thread: threading.Thread) -> bool:
    """AnyIO keeps a thread for 10 s after its call."""
    idle = getattr(getattr(thread, "pool", thread), "idle_workers", ())
    return thread.name.startswith(OUR_THREADS) or thread in idle


def _work_in_pools() -> list[Any]:
    """The results that pools of threads and processes still owe."""
    pools = sys.modules.get("multiprocessing.pool")
    results = (pools.ApplyResult, pools.IMapIterator) if pools else ()
    return [result for result in Heap().of(Future, *results) if _is_owed(result)]


def _is_owed(result: Any) -> bool:
    with suppress(AttributeError):  # another thread is still making it, or it is done with its pool
        if isinstance(result, Future):
            return not (result.done() or hasattr(result, OUR_CALL))
        # `imap` has no public way to ask. Each kind of result leaves its pool's cache when it is complete.
        return result._job in result._cache
    return False


def _process_clock() -> float:
    """Now, as psutil gives start times. On Linux they go by a boot time that is cut to whole seconds."""
    if sys.platform == "linux":
        return psutil.boot_time() + time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.time()


def _starts_of_subprocesses() -> Iterator[float]:
    """By group too: when a shell is killed, its children are adopted by another process."""
    me = os.getpid()
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            ours = process.pid != me and me in (os.getpgid(process.pid), process.ppid())
            if ours and process.status() != psutil.STATUS_ZOMBIE:
                yield process.create_time()


class Heap:
    """Finds the app's objects by their class, where no library keeps a list of them.

    It lacks those from before a fork, which are frozen. It is too slow to be read for each job.
    """

    def __init__(self) -> None:
        # By `type`, since `isinstance` would make a lazy proxy load its object; and not every class hashes.
        self._objects: dict[int, list[Any]] = defaultdict(list)
        for each in gc.get_objects():
            self._objects[id(type(each))].append(each)

    def of(self, *classes: type) -> list[Any]:
        alike = (found for found in self._objects.values() if _descends(type(found[0]), classes))
        return [each for found in alike for each in found]


def _descends(kind: type, classes: tuple[type, ...]) -> bool:
    return any(type.__subclasscheck__(base, kind) for base in classes)
