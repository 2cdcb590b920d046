"""What a job that was stopped has left running: threads, subprocesses, and work in pools."""

import gc
import math
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import psutil

from queuety.models import OUR_THREADS
from queuety.worker.execute.thread_calls import OUR_CALL

T = TypeVar("T")

_LOOK_SECONDS = 0.05
_CLOCK_TICK = 0.01  # of a process's start time


@dataclass(frozen=True, slots=True)
class _Running:
    threads: frozenset[threading.Thread]  # the app's
    newest_subprocess: float  # when it started, on the monotonic clock


class _SharedLook(Generic[T]):
    """A slow look that serves all who had asked before it began. A thousand jobs may time out together."""

    def __init__(self, look: Callable[[], T]) -> None:
        self._look = look
        self._lock = threading.Lock()
        self._began = self._next_at = -math.inf

    def __call__(self) -> T:
        asked_at = time.monotonic()
        with self._lock:
            if self._began < asked_at:
                time.sleep(max(self._next_at - time.monotonic(), 0))
                began = time.monotonic()
                self._seen, self._began = self._look(), began
                self._next_at = time.monotonic() + _LOOK_SECONDS
            return self._seen


class Leftovers:
    """For one worker. A pool may be older than a job, so all of its work counts, but for the start hooks'."""

    def __init__(self, *, after_hooks: bool) -> None:
        self._hooks_work = _work_in_pools() if after_hooks else []
        self._running = _SharedLook(_running)
        self._work = _SharedLook(lambda: [each for each in _work_in_pools() if each not in self._hooks_work])

    def outlast(
        self, threads_before: Collection[threading.Thread], calls: Collection[Future[Any]], began: float
    ) -> None:
        """Return when they have ended. If they do not, the supervisor kills this worker, and them with it.

        What is older than `began`, on the monotonic clock, is a hook's or an earlier job's. What is younger
        may be a neighbour's, but nothing tells that. `calls` are those of `asyncio.to_thread`.
        """
        wait([call for call in calls if not call.cancel()])
        since = began - _CLOCK_TICK
        while (now := self._running()).newest_subprocess >= since or now.threads.difference(threads_before):
            time.sleep(_LOOK_SECONDS)
        work = self._work()  # only now, since one of those threads may have handed over more
        while any(map(_is_owed, work)):
            time.sleep(_LOOK_SECONDS)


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


def _running() -> _Running:
    threads = frozenset(each for each in threading.enumerate() if not each.name.startswith(OUR_THREADS))
    newest = max(_starts_of_subprocesses(), default=-math.inf)
    return _Running(threads, newest - _process_clock() + time.monotonic())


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
