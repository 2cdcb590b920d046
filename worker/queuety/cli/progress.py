"""How far a flush has got, on the last line of a terminal."""

import logging
import sys
import time

from queuety.pool.context import PoolContext

_ERASE = "\r\x1b[K"
_REDRAW_SECONDS = 0.1
_WIDTH = 24


class Progress(logging.Filter):
    """As a filter on the log it also makes way for each line, and stands in for those of successes."""

    def __init__(self, context: PoolContext, ready: int, *, capped: bool) -> None:
        super().__init__()
        self._context = context
        self._ready = ready
        self._capped = capped
        self._began = self._drawn = time.monotonic()

    def filter(self, record: logging.LogRecord) -> bool:
        if shown := record.levelno != logging.INFO or not hasattr(record, "news"):
            self.erase()
        return shown

    def draw(self) -> None:
        if (now := time.monotonic()) - self._drawn < _REDRAW_SECONDS:
            return
        self._drawn, runs = now, self._context.runs
        total = max(self._ready, runs, 1)
        bar = "#" * (_WIDTH * runs // total)
        of_total = f"{runs:,}/{total:,}{'+' if self._capped else ''}"
        # The cursor goes back, so that what a job prints starts at the margin.
        _write(f"{_ERASE}[{bar:{_WIDTH}}] {of_total} jobs, {runs / (now - self._began):,.0f} a second\r")

    def erase(self) -> None:
        _write(_ERASE)


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()
