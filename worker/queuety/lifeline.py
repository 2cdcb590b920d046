"""A pipe that ends a process group when the process at its other end dies, even by SIGKILL."""

import fcntl
import os
import signal


def tie(read_end: int, group: int, ending: signal.Signals) -> None:
    """Have the kernel send `ending` to `group` once the last write end is closed.

    No code of ours has to run, so it also ends a process that is stuck in a C call. Only Linux lets
    a pipe choose its signal; elsewhere this does nothing.
    """
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(read_end, fcntl.F_SETSIG, ending)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
