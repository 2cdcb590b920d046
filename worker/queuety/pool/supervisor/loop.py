"""The supervisor's loop: reap, patrol, adjust, and wait for a signal or a scrape."""

import codecs
import logging
import math
import selectors
import signal
import socket
import time
from collections.abc import Callable

from queuety.errors import QueuetyError
from queuety.limits.resources.memory import SystemMemory
from queuety.pool.context import PoolContext
from queuety.pool.maintenance.crashes import describe_exit
from queuety.pool.maintenance.maintainer import Maintainer
from queuety.pool.shared_state.workers import Verdict
from queuety.pool.supervisor import watchdog
from queuety.pool.supervisor.children import Children
from queuety.pool.supervisor.endpoints import Endpoints
from queuety.pool.supervisor.memory_guard import MemoryGuard
from queuety.pool.supervisor.metrics import WorkerMetrics
from queuety.pool.supervisor.processes import STOP_SIGNALS, Processes

log = logging.getLogger("queuety")

_MAINTAINER_RESTART_SECONDS = 0.5
_MAINTAINER_CLOSING_SECONDS = 5
_OPENING_SECONDS = 0.01


class Supervisor:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._flags = context.flags
        self._selector = selectors.PollSelector()  # unlike epoll, it shares no state with a forked child
        self._bell, self._bell_rope = socket.socketpair()
        memory = SystemMemory()
        self._endpoints = None
        if (port := context.options.metrics_port) is not None:
            metrics = WorkerMetrics(context, memory)
            self._endpoints = Endpoints(port, self._selector, metrics, context.shared.unreadiness)
        self._processes = Processes(self._close_sockets)
        self._children = Children(context, self._processes, memory)
        self._memory_guard = MemoryGuard(self._children, context.settings, memory)
        self._maintainer: int | None = None
        self._maintainer_due = 0.0
        adapter = context.registry.adapter
        self._untold = {"open": adapter.on_pool_ready, "draining": adapter.on_pool_drain}  # by flag
        self._stop_signals = 0
        self._drain_ends_at = math.inf

    def run(self, each_pass: Callable[[], None] = lambda: None) -> int:
        """Returns the number of jobs run."""
        # Built and loaded once, for every child to inherit.
        _ = self._context.database.address.tls, codecs.lookup("idna")
        self._listen_for_signals()
        while not (self._flags.fatal or self._finished()):
            self._keep_maintainer()
            self._heed_stop()
            watchdog.patrol(self._children)
            self._children.adjust()
            pause = self._memory_guard.patrol()
            self._tell_adapter()
            each_pass()
            self._wait(pause if self._flags.open else _OPENING_SECONDS)
        self._dismiss_maintainer()
        signal.set_wakeup_fd(-1)
        self._close_sockets()
        self._context.registry.adapter.on_pool_end()
        if failure := self._flags.fatal.decode(errors="ignore") or self._children.failure:
            raise QueuetyError(failure)
        return self._context.runs

    def _tell_adapter(self) -> None:
        for flag in [flag for flag in self._untold if getattr(self._flags, flag)]:
            self._untold.pop(flag)()

    def _finished(self) -> bool:
        return (self._flags.draining or self._children.done) and not self._children.living

    def _listen_for_signals(self) -> None:
        """A handler only takes note; the signal itself wakes the loop through the bell."""

        def note(*_: object) -> None:
            self._stop_signals += 1

        self._bell_rope.setblocking(False)
        signal.set_wakeup_fd(self._bell_rope.fileno(), warn_on_full_buffer=False)
        self._selector.register(self._bell, selectors.EVENT_READ, lambda bell: bell.recv(4096))
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in STOP_SIGNALS:
            signal.signal(number, note)

    def _heed_stop(self) -> None:
        now = time.monotonic()
        if self._context.time_box and now >= self._context.time_box.ends_at:
            self._flags.draining = True  # with no deadline, or a long job would be cut short in every run
        if self._stop_signals and self._drain_ends_at == math.inf:
            self._flags.draining = True
            self._drain_ends_at = now + self._context.settings.worker_shutdown_timeout
            log.info("finishing running jobs; a second signal hands them back")
        if self._flags.draining:
            self._context.shared.wakeup.set()
        if self._stop_signals > 1 or now >= self._drain_ends_at:
            for child in self._children.living.values():
                self._children.kill(child, Verdict.SHUTDOWN)

    def _wait(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            key.data(key.fileobj)
        for pid, exit_code in self._processes.reap():
            if pid != self._maintainer:
                self._children.bury(pid, exit_code)
                continue
            self._maintainer, self._maintainer_due = None, time.monotonic() + _MAINTAINER_RESTART_SECONDS
            if not (self._flags.closing or self._flags.fatal):
                log.warning("the maintainer %s", describe_exit(exit_code))

    def _keep_maintainer(self) -> None:
        if self._maintainer is None and time.monotonic() >= self._maintainer_due:
            self._maintainer_due = time.monotonic() + _MAINTAINER_RESTART_SECONDS
            try:
                # It outlasts a signal to the whole service, since the children need it while they drain.
                self._maintainer = self._processes.fork(self._be_maintainer, on_stop_signal=lambda: None)
            except OSError as error:
                log.error("cannot start the maintainer: %s", error)

    def _be_maintainer(self) -> None:
        try:
            maintainer = Maintainer(self._context)
            maintainer.open()
        except QueuetyError as error:
            self._flags.fatal = str(error).encode()[:1999]
        except Exception as error:
            self._flags.fatal = f"the worker could not start: {type(error).__name__}".encode()
            raise
        else:
            maintainer.keep()

    def _dismiss_maintainer(self) -> None:
        """It settles for the last children and gives up the lease, unless the database keeps it waiting."""
        if self._flags.open:
            self._maintainer_due = 0
            self._keep_maintainer()
        self._flags.closing = True
        until = time.monotonic() + _MAINTAINER_CLOSING_SECONDS * self._flags.open
        while self._maintainer is not None:
            if time.monotonic() >= until:
                self._processes.kill(self._maintainer)
            self._wait(0.1)

    def _close_sockets(self) -> None:
        self._bell.close()
        self._bell_rope.close()
        if self._endpoints:
            self._endpoints.close()
