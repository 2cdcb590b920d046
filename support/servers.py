"""Private database servers. `program` is a mysqld or mariadbd, and None stands for the installed one."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from queuety.db.embedded import DISPOSABLE, EmbeddedServer

# It reports durable commits, so that `status` has nothing to remark on, and still waits for no disk.
QUICK = (
    *DISPOSABLE,
    *("--innodb-flush-log-at-trx-commit=1", "--innodb-flush-method=nosync", "--max-connections=500"),
)

_MEMORY, _ROOM_BYTES = Path("/dev/shm"), 8 << 30


@contextmanager
def disposable(*options: str, program: Path | None = None) -> Iterator[EmbeddedServer]:
    """For tests. It is quick, and its data goes with it."""
    with scratch() as directory, EmbeddedServer(directory, (*QUICK, *options), program) as server:
        yield server


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="queuety-", dir=_in_memory()) as directory:
        yield Path(directory)


def durable(directory: Path, *options: str, program: Path | None = None) -> EmbeddedServer:
    """It flushes at every commit, as a server in production does."""
    return EmbeddedServer(directory, ("--innodb-flush-log-at-trx-commit=1", *options), program)


def _in_memory() -> Path | None:
    """There a test's tables are made in half the time. But a container often has only 64 MB of it."""
    return _MEMORY if _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > _ROOM_BYTES else None
