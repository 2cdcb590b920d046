"""What an app has made at import, and a fork would break: mended in each child, or named at the start."""

import asyncio
import gc
import io
import multiprocessing.pool
import os
import random
import selectors
import signal
import socket
import stat
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from logging.handlers import MemoryHandler, QueueHandler, QueueListener
from pathlib import Path
from typing import Any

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
        self._process_pools = heap.of(ProcessPoolExecutor)
        self._loops = heap.of(asyncio.SelectorEventLoop)
        self._engines = (
            heap.of(engine) if (engine := getattr(sys.modules.get("sqlalchemy"), "Engine", None)) else []
        )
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
            *_lost_pools(heap),
            *_open_connections(),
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
        _shut_connections()
        for engine in self._engines:
            engine.dispose(close=False)  # or its pool would hand out those connections
        for pool in self._process_pools:
            _renew_pool(pool)
        for loop in self._loops:
            _renew_loop(loop)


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


def _lost_pools(heap: Heap) -> Iterator[str]:
    if any(getattr(pool, "_state", None) == "RUN" for pool in heap.of(multiprocessing.pool.Pool)):
        yield f"a multiprocessing pool was made at import, and is dead in the workers; make it {_IN_THE_HOOK}"


def _renew_pool(pool: Any) -> None:
    """With its pipes shared, one worker would get another's results."""
    with suppress(AttributeError):
        if not pool._shutdown_thread:
            settings = pool._max_workers, pool._mp_context, pool._initializer, pool._initargs
            ProcessPoolExecutor.__init__(pool, *settings, max_tasks_per_child=pool._max_tasks_per_child)


def _renew_loop(loop: Any) -> None:
    """With its selector shared, one worker would get another's events."""
    with suppress(AttributeError):
        if not loop.is_closed():
            loop._selector = selectors.DefaultSelector()
            loop._make_self_pipe()


def _connections() -> dict[int, str]:
    """The peer of each descriptor that is connected to a server, also for a driver in C."""
    found, streams = {}, set()
    for descriptor in sorted(int(each.name) for each in Path("/dev/fd").iterdir()):
        with suppress(OSError):
            status = os.fstat(descriptor)
            if descriptor <= 2:
                streams.add(status.st_ino)  # under systemd they are sockets, and the app may have copies
            elif stat.S_ISSOCK(status.st_mode) and status.st_ino not in streams:
                found[descriptor] = _peer(descriptor)
    return {descriptor: peer for descriptor, peer in found.items() if peer}


def _peer(descriptor: int) -> str:
    """Empty for a pair of sockets, and for datagrams, which get no replies to confuse."""
    was_blocking, probe = os.get_blocking(descriptor), socket.socket(fileno=descriptor)
    try:
        peer = probe.getpeername() if probe.type == socket.SOCK_STREAM else ""
    finally:
        probe.detach()
        os.set_blocking(descriptor, was_blocking)  # which a default timeout changes
    return f"{peer[0]} port {peer[1]}" if isinstance(peer, tuple) else os.fsdecode(peer)


def _shut_connections() -> None:
    """Or replies would cross. To its client each now looks closed by the server, which sees nothing."""
    for descriptor in _connections():
        dead, other_end = socket.socketpair()
        with dead, other_end:
            os.dup2(dead.fileno(), descriptor, inheritable=False)


def _open_connections() -> Iterator[str]:
    for peer in sorted(set(_connections().values())):
        yield (
            f"a connection to {peer} was left open at import, and is closed in the workers, which are forked;"
            f" unless its client reconnects, open it {_IN_THE_HOOK}"
        )


def _replaced_signal_handlers() -> Iterator[str]:
    for number, cure in _OUR_SIGNALS.items():
        handler = signal.getsignal(number)
        if callable(handler) and handler is not signal.default_int_handler:
            yield f"the handler for {number.name} that was set at import is replaced by the worker's; {cure}"
