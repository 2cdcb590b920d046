"""Private servers on loopback ports. The SQL servers keep their default of a flush at every commit."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from queuety.db.address import Address
from queuety.db.database import Database
from queuety.db.embedded import EmbeddedServer
from queuety.db.session import Session
from queuety.db.timeouts import Timeouts
from support.redis import redis_server
from support.servers import durable

# Room for four tables of a million rows.
_BUFFER_POOL = "--innodb-buffer-pool-size=2G"


def mariadb(folder: Path) -> EmbeddedServer:
    return durable(folder, _BUFFER_POOL, "--innodb-log-file-size=1G")


def mysql(folder: Path, program: Path) -> EmbeddedServer:
    return durable(folder, _BUFFER_POOL, "--innodb-redo-log-capacity=1G", "--log-bin", program=program)


def database(url: str) -> Database:
    """With the patience for a fill of a million rows, and for a long run between two statements."""
    return Database(Address.parse(url), "queuety_", Timeouts(reply=None, idle=86400))


def describe(server: EmbeddedServer) -> str:
    with closing(database(server.url).connect()) as db:
        version, flush, binary_log, syncs, pool = db.rows(
            "SELECT VERSION(), @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog,"
            " @@innodb_buffer_pool_size"
        )[0]
    log = f"on, sync_binlog={syncs}" if binary_log else "off"
    return (
        f"{version}, innodb_flush_log_at_trx_commit={flush}, binary log {log}, {pool >> 20:,} MB of buffers"
    )


def counter(db: Session, name: str) -> int:
    return int(db.rows("SHOW GLOBAL STATUS LIKE %s", (name,))[0][1])


def binary_log_bytes(db: Session) -> int:
    return sum(row[1] for row in db.rows("SHOW BINARY LOGS"))


def statements_per_second(db: Session, seconds: float) -> float:
    """Those of all the server's other clients, over the next `seconds`."""
    before = counter(db, "Questions")
    time.sleep(seconds)
    return (counter(db, "Questions") - before - 1) / seconds


@contextmanager
def redis(folder: Path) -> Iterator[str]:
    """Yields its URL. It saves once a second, so unlike the SQL servers it may lose a second of jobs."""
    with redis_server(folder) as port:
        yield f"redis://127.0.0.1:{port}/0"
