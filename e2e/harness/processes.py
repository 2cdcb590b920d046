"""Programs that the harness runs beside the cluster."""

import os
import subprocess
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
