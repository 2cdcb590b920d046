"""What a job that passed its time limit has left running: threads, and processes in its worker's group."""

import os
import threading
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

_LOOK_SECONDS = 0.05


def outlast(threads_before: Collection[threading.Thread]) -> None:
    """Return when they have ended. If they do not, the supervisor kills this worker, and them with it."""
    while set(threading.enumerate()).difference(threads_before) or _has_subprocess():
        time.sleep(_LOOK_SECONDS)


def _has_subprocess() -> bool:
    """By group too: when a shell is killed, its children are adopted by another process."""
    me = os.getpid()
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            ours = process.pid != me and me in (os.getpgid(process.pid), process.ppid())
            if ours and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False
