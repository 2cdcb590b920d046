"""Raising an exception in another thread, at a point where that leaves no lock held."""

import ctypes
import gc
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import compress, starmap
from operator import is_, methodcaller
from types import FrameType

_LOCKING_FUNCTIONS = {"__enter__", "__exit__", "acquire", "release", "_acquire_restore", "_release_save"}


def raise_in(thread: int, error: BaseException, is_meant: Callable[[], bool] = lambda: True) -> bool:
    """Where that thread now stands, if that is safe and `is_meant` holds there. Returns whether it did."""
    kind = type(error)  # the interpreter takes only a class, so one is made
    named = {"__module__": kind.__module__, "__init__": lambda self: kind.__init__(self, *error.args)}
    with _no_garbage_collection():
        frame = sys._current_frames().get(thread)
        if not (_is_safe(frame) and is_meant()):
            return False
        return _raise_if_still_in(frame, thread, type(kind.__name__, (kind,), named))


def _is_safe(frame: FrameType | None) -> bool:
    """An exception while a lock is being taken or freed leaves it locked, and logging also swallows one."""
    if frame and frame.f_code.co_name in _LOCKING_FUNCTIONS:
        return False
    while frame and frame.f_code.co_filename != logging.__file__:
        if frame.f_code.co_qualname == "Thread.start":
            return False  # in Python 3.11 the new thread has this one's id at first, and would be hit
        frame = frame.f_back
    return frame is None


def _raise_if_still_in(frame: FrameType | None, thread: int, kind: type) -> bool:
    """Threads take turns between any two calls from Python, so lazy iterators look and raise in one call."""
    current_frames = map(methodcaller("get", thread), iter(sys._current_frames, None))
    arguments = ctypes.c_ulong(thread), ctypes.py_object(kind)
    if_unmoved = compress([arguments], map(is_, current_frames, [frame]))
    return bool(list(starmap(ctypes.pythonapi.PyThreadState_SetAsyncExc, if_unmoved)))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Python 3.11 may collect inside `sys._current_frames`, and deadlock there (CPython's gh-106883)."""
    if sys.version_info >= (3, 12) or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
