"""Programs that the harness runs beside the cluster."""

import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


def host_ip():
    """The address at which pods reach this machine."""
    try:
        return os.environ["E2E_HOST_IP"]
    except KeyError:
        raise RuntimeError("there is no test cluster: start this through e2e/run") from None


def run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, cwd=ROOT, timeout=240)
    if done.returncode:
        raise CommandFailed(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


class CommandFailed(Exception):
    pass


@contextmanager
def running(*command, log):
    with log.open("a") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.terminate()


def free_port(host):
    with socket.create_server((host, 0)) as listener:
        return listener.getsockname()[1]


def listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
