"""Forking, killing and reaping. Each child leads a process group that ends when it or its parent does."""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NoReturn

import psutil

from queuety import lifeline
from queuety.pool.supervisor.inheritance import Inheritance

log = logging.getLogger("queuety")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Processes:
    def __init__(self, disown: Callable[[], None]) -> None:
        """`disown` closes, in a new child, what is the parent's alone."""
        self._disown = disown
        self._lifelines: dict[int, tuple[int, int]] = {}
        self._inheritance = Inheritance()
        for warning in self._inheritance.warnings:
            log.warning("%s", warning)

    def fork(self, main: Callable[[], None], on_stop_signal: Callable[[], None]) -> int:
        self._flush_output()
        gc.freeze()  # or a child's first collection would copy every page that it shares
        read_end, write_end = os.pipe()
        # Held until the child has its own handlers: the parent's would report them to the parent.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            if (pid := os.fork()) == 0:
                self._become_child(main, on_stop_signal, read_end, write_end)
        except OSError:
            _close(read_end, write_end)
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        self._lifelines[pid] = read_end, write_end
        return pid

    def kill(self, pid: int) -> None:
        """With its subprocesses, also those that left its group."""
        strays = _descendants(pid)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        _kill_all(strays)

    def reap(self) -> Iterator[tuple[int, int]]:
        """Each child that has ended, with its exit code. As PID 1 this also reaps adopted orphans."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self._lifelines:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(pid, signal.SIGKILL)
                    _close(*self._lifelines.pop(pid))
                    yield pid, os.waitstatus_to_exitcode(status)

    def _become_child(
        self, main: Callable[[], None], on_stop_signal: Callable[[], None], read_end: int, write_end: int
    ) -> NoReturn:
        code = 1
        try:
            os.setsid()  # so Ctrl-C reaches the supervisor alone
            lifeline.tie(read_end, os.getpid(), signal.SIGKILL)
            _close(write_end, *(end for ends in self._lifelines.values() for end in ends))
            signal.set_wakeup_fd(-1)
            self._inheritance.adopt()
            self._disown()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _handle_stop_signals(lambda *_: on_stop_signal())
            _keep_forks_stoppable()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            main()
            code = 0
        except BaseException:
            log.exception("process %d ends with an error", os.getpid())
        finally:
            with suppress(BaseException):
                self._flush_output()
                os.waitpid(-1, os.WNOHANG)  # raises if it has no subprocess, which saves looking for any
                _kill_all(_descendants(os.getpid()))
            os._exit(code)

    def _flush_output(self) -> None:
        self._inheritance.flush()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()


def _keep_forks_stoppable() -> None:
    """What a job forks must be able to be terminated, as `multiprocessing` expects.

    The signals are held back over the fork, or one that came before the child had reset them would be lost.
    """
    thread = threading.local()

    def hold() -> None:
        thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def let_through() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, thread.mask)

    os.register_at_fork(after_in_child=lambda: _handle_stop_signals(signal.SIG_DFL))
    os.register_at_fork(before=hold, after_in_parent=let_through, after_in_child=let_through)


def _handle_stop_signals(handler: Callable[..., object] | signal.Handlers) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)


def _descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def _kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
