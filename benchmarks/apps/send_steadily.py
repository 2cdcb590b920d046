"""Sends urgent jobs, numbered from FIRST, until SIGTERM. Each call is noted in the journal at PATH."""

import itertools
import signal
import sys
import threading
import time
from pathlib import Path

from benchmarks.apps.ours import noop
from benchmarks.harness.journal import Journal

_PAUSE_SECONDS = 0.005


def main(first: int, calls: Journal) -> None:
    stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    urgent = noop.options(priority=1)
    for number in itertools.count(first):
        started = time.monotonic()
        urgent.dispatch(number=number)
        calls.note(number, started)
        time.sleep(_PAUSE_SECONDS)
        if stopped.is_set():
            return


if __name__ == "__main__":
    main(int(sys.argv[1]), Journal(Path(sys.argv[2])))
