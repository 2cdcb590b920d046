"""Python processes that start in milliseconds, as forks of one that has done their imports."""

import atexit
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

SERVER = Path(__file__).with_name("fork_server.py")
# An interpreter reads these once, as it starts.
READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")


class Forks:
    """Its server starts with the first process, and ends with this one."""

    def __init__(self, *packages):
        self._packages = packages
        self._control = None
        self._lock = threading.Lock()
        self._environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def can_have(self, environment):
        return _read_at_start(environment) == _read_at_start(self._environment)

    def start(self, arguments, *, cwd, env, stdin, stdout, stderr, constants=None):
        """As Popen of Python with a script or `-m`. The streams are open files."""
        assert self.can_have(env), "only a new interpreter would heed this environment"
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            self._control = self._control or self._start_server()
            socket.send_fds(
                self._control, [b"."], [file.fileno() for file in (theirs, stdin, stdout, stderr)]
            )
        request = {"arguments": arguments, "directory": cwd, "environment": env, "constants": constants or {}}
        ours.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
        return Fork(arguments, ours)

    def _start_server(self):
        ours, theirs = socket.socketpair()
        with theirs:
            server = subprocess.Popen(
                [sys.executable, "-P", SERVER, str(theirs.fileno()), *self._packages],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        atexit.register(server.wait)
        atexit.register(ours.shutdown, socket.SHUT_RDWR)
        return ours


class Fork:
    """The part of Popen that tests use."""

    def __init__(self, args, channel):
        self.args = args
        self.returncode = None
        self._channel = channel
        self._lock = threading.Lock()
        self.pid = self._read_number()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        with self._lock:
            if self.returncode is None:
                if not select.select([self._channel], [], [], timeout)[0]:
                    raise subprocess.TimeoutExpired(self.args, timeout)
                with self._channel:
                    self.returncode = self._read_number()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _read_number(self):
        with self._channel.makefile("rb", buffering=0) as replies:  # a buffer would swallow the next one
            line = replies.readline()
        assert line, "the fork server has ended; see its error output"
        return int(line)


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}
