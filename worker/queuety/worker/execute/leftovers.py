"""What a job that was stopped has left running: threads, subprocesses, and work in pools."""

import gc
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import psutil

from queuety.models import OUR_THREADS
from queuety.worker.execute.thread_calls import OUR_CALL

_LOOK_SECONDS = 0.05
_CLOCK_TICK = 0.01  # of a process's start time


def work_in_pools() -> list[Any]:
    """The results that pools of threads and processes still owe."""
    pools = sys.modules.get("multiprocessing.pool")
    results = (pools.ApplyResult, pools.IMapIterator) if pools else ()
    return [result for result in Heap().of(Future, *results) if _is_owed(result)]


def outlast(
    threads_before: Collection[threading.Thread],
    work_before: Collection[object],
    calls: Collection[Future[Any]],
    began: float,
) -> None:
    """Return when they have ended. If they do not, the supervisor kills this worker, and them with it.

    What is older than `began`, on the monotonic clock, is a hook's or an earlier job's.
    What is younger may be a neighbour's, but nothing tells that. `calls` are those of `asyncio.to_thread`.
    A pool may be older than the job, so all of its work counts, but for the start hooks' `work_before`.
    """
    wait([call for call in calls if not call.cancel()])
    since = _process_clock() - (time.monotonic() - began) - _CLOCK_TICK
    while _has_thread(threads_before) or _has_subprocess(since):
        time.sleep(_LOOK_SECONDS)
    # Only now, since one of those threads may have handed over more.
    work = [result for result in work_in_pools() if result not in work_before]
    while any(map(_is_owed, work)):
        time.sleep(_LOOK_SECONDS)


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


def _has_thread(before: Collection[threading.Thread]) -> bool:
    return any(not new.name.startswith(OUR_THREADS) for new in set(threading.enumerate()).difference(before))


def _has_subprocess(since: float) -> bool:
    """By group too: when a shell is killed, its children are adopted by another process."""
    me = os.getpid()
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            ours = process.pid != me and me in (os.getpgid(process.pid), process.ppid())
            if ours and process.create_time() >= since and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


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
