"""The most memory that a process has held."""

import re
from pathlib import Path


def peak_megabytes(pid: int | str = "self") -> float:
    """Not from getrusage, whose peak includes that of the parent. It is 0 for a process that has ended."""
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return int(found[1]) / 1024 if found else 0
