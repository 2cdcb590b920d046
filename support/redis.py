"""A private Redis, for what is compared with Celery and for the tests that watch tasks through one."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support.ports import LOOPBACK, free_port, listens
from support.waiting import until


@contextmanager
def redis_server(folder: Path | None = None) -> Iterator[int]:
    """Yields its port. With a folder it saves once a second, and so may lose a second of jobs."""
    port = free_port()
    command = ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", ""]
    if folder:
        command += ["--dir", str(folder), "--appendonly", "yes", "--appendfsync", "everysec"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            until(lambda: listens(port), "Redis has started")
            yield port
        finally:
            process.kill()  # it has nothing worth saving
