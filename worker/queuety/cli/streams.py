"""A worker's standard output and error, which its jobs print to."""

import io
import sys
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def prepare_for_jobs() -> None:
    """Each line is written at once, so it survives a kill. A reader that goes away fails no job."""
    for name in ("stdout", "stderr"):
        if (old := getattr(sys, name)) and old is getattr(sys, f"__{name}__"):
            old.reconfigure(line_buffering=True)  # the app may hold on to this one
            raw = _Forgiving(old.fileno(), "w", closefd=False)
            unbuffered = old.write_through  # as PYTHONUNBUFFERED asks
            buffer = raw if unbuffered else io.BufferedWriter(raw)
            new = io.TextIOWrapper(
                buffer, old.encoding, old.errors, line_buffering=True, write_through=unbuffered
            )
            setattr(sys, name, new)
