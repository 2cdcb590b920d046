"""The processes that `queuety dev` starts. None outlives it, and Ctrl-C reaches it alone."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from queuety import lifeline

_ROLE = "_QUEUETY_DEV_ROLE"


class Child:
    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        """`arguments` are Python's."""
        self._lifeline = os.pipe()
        self._stop_signals = 0
        self._process = subprocess.Popen(
            [sys.executable, *arguments],
            env={**os.environ, **variables},
            pass_fds=self._lifeline[:1],
            start_new_session=True,
        )
        lifeline.tie(self._lifeline[0], self._process.pid, signal.SIGKILL)

    @classmethod
    def in_role(cls, role: str) -> "Child":
        """This very command again, so that what a script such as manage.py sets up is set up there too."""
        return cls(sys.orig_argv[1:], {_ROLE: role})

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def stop(self, times: int = 1) -> None:
        """A pool finishes its running jobs when it is told once, and hands them back the second time."""
        if self._stop_signals < times:
            self._stop_signals += 1
            self._process.terminate()

    def close(self) -> None:
        self.stop()
        self._process.wait()
        for end in self._lifeline:
            os.close(end)


def take_role() -> str | None:
    """The one that this process was started in. Its own children have none."""
    return os.environ.pop(_ROLE, None)
