"""What an app has made at import, and a fork would break: mended in each child, or named at the start."""

import asyncio
import gc
import io
import multiprocessing.pool
import random
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from logging.handlers import MemoryHandler, QueueHandler, QueueListener
from typing import Any

import psutil

from queuety.worker.execute.leftovers import Heap

_IN_THE_HOOK = "in an @app.on_worker_start hook"
# These libraries notice a fork, and start their threads again.
_RESTARTING_THREADS = ("opentelemetry.", "sentry_sdk.", "tqdm.")
_OUR_SIGNALS = {
    signal.SIGTERM: "use @app.on_worker_stop, or current_job().stopping",
    signal.SIGINT: "use @app.on_worker_stop, or current_job().stopping",
    signal.SIGALRM: "use the job's timeout option",
}


class Inheritance:
    """Made once, between the import and the first fork."""

    def __init__(self) -> None:
        gc.unfreeze()  # what the app has frozen is hidden from the heap
        gc.collect()  # and what it has dropped deserves no warning
        heap = Heap()
        self._generators: list[random.Random] = [
            each for each in heap.of(random.Random) if not isinstance(each, random.SystemRandom)
        ]
        self._numpy_generators = _unseeded_numpy_generators(heap)
        self._buffers = heap.of(MemoryHandler, io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        # `_thread` is the only sign that a listener has been started.
        listeners = [each for each in heap.of(QueueListener) if getattr(each, "_thread", None)]
        self._log_queues = [
            (handler, listener)
            for handler in heap.of(QueueHandler)
            for listener in listeners
            if getattr(handler, "queue", None) is listener.queue
        ]
        self.warnings = [
            *_lost_threads({listener._thread for _, listener in self._log_queues}),
            *_shared_machinery(heap),
            *_shared_connections(heap),
            *_replaced_signal_handlers(),
        ]

    def flush(self) -> None:
        """Before a fork, or each child would write it again; and at a child's end, where Python does not."""
        for buffer in self._buffers:
            with suppress(Exception):
                buffer.flush()

    def adopt(self) -> None:
        """In a new child."""
        for generator in self._generators:
            with suppress(Exception):  # a subclass may want a seed
                generator.seed()
        for generator in self._numpy_generators:
            with suppress(Exception):
                generator.state = type(generator)().state
        for handler, listener in self._log_queues:
            handler.enqueue = listener.handle  # the listener's thread has stayed behind


def _unseeded_numpy_generators(heap: Heap) -> list[Any]:
    """The one behind `numpy.random.random` too. A seed from the system has 128 bits, and a person's few."""
    if (numpy_random := sys.modules.get("numpy.random")) is None:
        return []
    return [
        generator
        for generator in heap.of(numpy_random.BitGenerator)
        if isinstance(seed := getattr(generator._seed_seq, "entropy", None), int) and seed >= 2**64
    ]


def _lost_threads(mended: set[threading.Thread]) -> Iterator[str]:
    for thread in threading.enumerate():
        module = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None) or ""
        if thread is threading.current_thread() or thread in mended or module.startswith(_RESTARTING_THREADS):
            continue
        yield (
            f"the thread {thread.name!r} was started at import, and does not run in the workers,"
            f" which are forked; start it {_IN_THE_HOOK}"
        )


def _shared_machinery(heap: Heap) -> Iterator[str]:
    """Each has pipes or a selector, so one worker would get what is meant for another."""
    pools = [
        *(pool for pool in heap.of(ProcessPoolExecutor) if not getattr(pool, "_shutdown_thread", False)),
        *(
            pool
            for pool in heap.of(multiprocessing.pool.Pool)
            if getattr(pool, "_state", None) == "RUN"
            and not isinstance(pool, multiprocessing.pool.ThreadPool)
        ),
    ]
    loops = [loop for loop in heap.of(asyncio.BaseEventLoop) if not loop.is_closed()]
    for what, found in (("a process pool", pools), ("an event loop", loops)):
        if found:
            yield f"{what} was made at import, and the forked workers would share it; make it {_IN_THE_HOOK}"


def _shared_connections(heap: Heap) -> Iterator[str]:
    peers = set()
    with suppress(psutil.Error, OSError):  # by the kernel's list, which also has those of drivers in C
        connections = psutil.Process().net_connections("tcp")
        peers = {
            f"{each.raddr[0]} port {each.raddr[1]}" for each in connections if each.raddr and each.fd > 2
        }
    for each in heap.of(socket.socket):
        with suppress(OSError):
            if each.family == socket.AF_UNIX and each.type == socket.SOCK_STREAM and each.getpeername():
                peers.add(str(each.getpeername()))
    for peer in sorted(peers):
        yield (
            f"a connection to {peer} was left open at import, and the forked workers would share it;"
            f" close it after use, or open it {_IN_THE_HOOK}"
        )


def _replaced_signal_handlers() -> Iterator[str]:
    for number, cure in _OUR_SIGNALS.items():
        handler = signal.getsignal(number)
        if callable(handler) and handler is not signal.default_int_handler:
            yield f"the handler for {number.name} that was set at import is replaced by the worker's; {cure}"
