"""What the server says of itself, for all of its databases: connections, old transactions and settings."""

from msgspec import Struct

from queuety.db.session import NOW, Session
from queuety.errors import DatabaseError, DatabaseUnavailable

# The server gives a transaction's start in its machine's zone, whatever that of the session.
_AGE = f"TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ({NOW}, '+00:00', 'SYSTEM'))"

SERVER_NAME = "CONCAT(@@hostname, ':', @@port)"


def is_galera(db: Session) -> bool:
    return any(value == "ON" for _, value in db.rows("SHOW SESSION VARIABLES LIKE 'wsrep_on'"))


def unsafe_settings(db: Session) -> dict[str, int]:
    """Those that are not 1, and so let the server confirm a commit which is not yet on its disk."""
    ((flush, sync),) = db.rows("SELECT @@innodb_flush_log_at_trx_commit, IF(@@log_bin, @@sync_binlog, 1)")
    # MariaDB's 3 flushes even more often.
    unsafe = {"innodb_flush_log_at_trx_commit": flush} if flush not in (1, 3) else {}
    return unsafe | ({"sync_binlog": sync} if sync != 1 else {})


class OldTransaction(Struct, frozen=True):
    seconds: int
    connection_id: int
    user: str
    host: str


def oldest_transaction(db: Session, least_seconds: float) -> OldTransaction | None:
    """The one that has kept the server from purging old row versions for longest.

    None also where the login lacks the PROCESS privilege, and so may not see it.
    """
    try:
        rows = db.rows(
            f"SELECT {_AGE}, p.id, p.user, p.host FROM information_schema.innodb_trx"
            " JOIN information_schema.processlist p ON p.id = trx_mysql_thread_id"
            f" WHERE trx_isolation_level IN ('REPEATABLE READ', 'SERIALIZABLE') AND {_AGE} >= %s"
            " ORDER BY trx_started, p.id LIMIT 1",
            (least_seconds,),
        )
    except DatabaseUnavailable:
        raise
    except DatabaseError:
        return None
    return OldTransaction(*rows[0]) if rows else None


class Connections(Struct, frozen=True):
    in_use: int
    most: int


def identity(db: Session) -> str:
    """The same by whatever address the server is reached. Two may have one name, but not one start too."""
    return str(db.rows(f"SELECT CONCAT({SERVER_NAME}, ' ', UUID_SHORT() >> 24)")[0][0])


def connections(db: Session) -> Connections:
    """A proxy may not tell how many are in use. That must not keep a pool from growing."""
    in_use = sum(int(value) for _, value in db.rows("SHOW GLOBAL STATUS LIKE 'Threads_connected'"))
    return Connections(in_use, int(db.rows("SELECT @@max_connections")[0][0]))


def login_of(db: Session, connection_id: int) -> str | None:
    """Its user and host. Without the PROCESS privilege a login sees only its own connections."""
    rows = db.rows(f"SELECT user, host FROM information_schema.processlist WHERE id = {connection_id:d}")
    return "{}@{}".format(*rows[0]) if rows else None
