"""A worker's standard output and error. Whatever reads them, or does not, the worker goes on."""

import io
import logging
import os
import select
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

_PATIENCE_SECONDS = 1


def prepare_for_jobs(on_drop: Callable[[int], None], as_warning: Callable[[str], str]) -> None:
    """Each line is written at once, so it survives a kill. `on_drop` is told how many log lines are lost.

    What a job prints to standard output may be its work. So that waits for its reader, within the time limit.
    """
    handlers = [reference() for reference in vars(logging)["_handlerList"]]  # also those of no logger
    for name in ("stdout", "stderr"):
        if (old := getattr(sys, name)) and old is getattr(sys, f"__{name}__"):
            old.reconfigure(line_buffering=True)  # the app may hold on to this one
            logs = _as_text(_Dropping(old.fileno(), on_drop, as_warning), old)
            setattr(sys, name, logs if name == "stderr" else _as_text(_Forgiving(old.fileno()), old))
            for handler in handlers:
                if isinstance(handler, logging.StreamHandler) and vars(handler).get("stream") is old:
                    handler.setStream(logs)


def _as_text(raw: io.FileIO, like: Any) -> TextIO:
    unbuffered = like.write_through  # as PYTHONUNBUFFERED asks
    buffer = raw if unbuffered else io.BufferedWriter(raw)
    return io.TextIOWrapper(buffer, like.encoding, like.errors, line_buffering=True, write_through=unbuffered)


class _Forgiving(io.FileIO):
    """A reader that goes away fails no job."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


class _Dropping(_Forgiving):
    """It waits for a reader that is slow. For one that has stopped, it drops lines until there is room."""

    def __init__(
        self, descriptor: int, on_drop: Callable[[int], None], as_warning: Callable[[str], str]
    ) -> None:
        super().__init__(descriptor)
        self._on_drop = on_drop
        self._as_warning = as_warning
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._is_stuck = False
        self._dropped = 0
        self._descriptor = descriptor
        # Another process may fill the pipe between the poll and the write. Opened anew, as Linux allows, it
        # can be made non-blocking for us alone.
        if not self._is_file:
            with suppress(OSError):
                flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
                self._descriptor = os.open(f"/proc/self/fd/{descriptor}", flags)

    def write(self, data: Any, /) -> int:
        if self._is_file:
            return super().write(data)
        if self._dropped and _has_room(self._descriptor, 0):
            notice = self._as_warning(f"{self._dropped} log lines were dropped, since nothing read them")
            if not self._send(f"\n{notice}\n".encode()):  # any process may have left half a line
                self._dropped = 0
        if lost := self._send(bytes(data)).count(b"\n"):
            self._dropped += lost
            self._on_drop(lost)
        return len(data)

    def _send(self, data: bytes) -> bytes:
        """Returns what it could not write."""
        while data and _has_room(self._descriptor, 0 if self._is_stuck else _PATIENCE_SECONDS):
            try:
                data = data[os.write(self._descriptor, data[: select.PIPE_BUF]) :]
            except BlockingIOError:
                continue
            except ConnectionError:
                break
            self._is_stuck = False
        self._is_stuck |= bool(data)
        return data


def _has_room(descriptor: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    return bool(poller.poll(seconds * 1000))
