"""Noticing when the machine itself stands still, which can cost a healthy pool its lease."""

import os
import tempfile
import threading
import time
from typing import Self

from chaos import terms
from chaos.records import Fault, FaultKind

_PULSE_SECONDS = 0.1
_STALL_SECONDS = terms.LEASE_SECONDS / 4


class StallWatch:
    """It needs what a heartbeat needs, a processor and the disk, but neither the server nor Queuety."""

    def __init__(self) -> None:
        self.stalls: list[Fault] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _watch(self) -> None:
        with tempfile.TemporaryFile() as file:
            last = time.time()
            while not self._stop.wait(_PULSE_SECONDS):
                os.pwrite(file.fileno(), b".", 0)
                os.fsync(file.fileno())
                now = time.time()
                if now - last > _STALL_SECONDS:
                    # A pool is in danger until its next heartbeat has gone through.
                    self.stalls.append(Fault(FaultKind.STALL, last, now + _STALL_SECONDS))
                last = now
