"""Private database servers. `program` is a mysqld or mariadbd, and None stands for the installed one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from queuety.storage.embedded import DISPOSABLE, EmbeddedServer

QUICK = (*DISPOSABLE, "--max-connections=500")


@contextmanager
def disposable(*options: str, program: Path | None = None) -> Iterator[EmbeddedServer]:
    """For tests. It is quick, and its data goes with it."""
    with (
        tempfile.TemporaryDirectory(prefix="queuety-") as directory,
        EmbeddedServer(Path(directory), (*QUICK, *options), program) as server,
    ):
        yield server


def durable(directory: Path, *options: str, program: Path | None = None) -> EmbeddedServer:
    """It flushes at every commit, as a server in production does."""
    return EmbeddedServer(directory, ("--innodb-flush-log-at-trx-commit=1", *options), program)
