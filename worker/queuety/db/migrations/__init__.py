"""Versioned migrations, safe to run from many processes at once and to cut off at any point."""

import logging
import time
from contextlib import closing

from msgspec.structs import astuple

from queuety.db.database import Database
from queuety.db.migrations import giving_way, v1_queue, v2_concurrency, v3_transactions
from queuety.db.migrations.table import Table, exists
from queuety.db.session import NOW, Session
from queuety.db.timeouts import Timeouts
from queuety.errors import DatabaseError, DatabaseUnavailable, SchemaError
from queuety.lazy import hashlib

log = logging.getLogger("queuety")

MIGRATIONS = (v1_queue.STEPS, v2_concurrency.STEPS, v3_transactions.STEPS)
VERSION = len(MIGRATIONS)

_LEDGER = Table(
    "migrations", {"version": "INT UNSIGNED NOT NULL", "applied_at": "DATETIME NOT NULL"}, {}, "version"
)
# An index may take hours to build. But an ALTER must not wait long for its lock: see giving_way.py.
_TIMEOUTS = Timeouts(reply=None, lock=1)
_TRIES = 15


def version(db: Session) -> int:
    if not exists(db, db.tables.migrations):
        return 0
    return int(db.rows(f"SELECT COALESCE(MAX(version), 0) FROM {db.tables.migrations}")[0][0])


def require(database: Database) -> None:
    """A newer schema passes: migrations only add."""
    if (found := database.run(version)) < VERSION:
        state = f"at version {found}, and this release needs {VERSION}" if found else "missing"
        raise SchemaError(
            f"the tables {database.prefix}* in {database.address} are {state};"
            " run `queuety migrate`, or check the table prefix"
        )
    database.run(_require_innodb)


def _require_innodb(db: Session) -> None:
    """Other engines take our statements without a word, but lock no row and roll nothing back."""
    others = db.rows(
        "SELECT table_name, engine FROM information_schema.tables WHERE table_schema = DATABASE()"
        " AND table_name IN %s AND engine <> 'InnoDB'",
        (tuple(table.strip("`") for table in astuple(db.tables)),),
    )
    if others:
        table, engine = others[0]
        raise DatabaseError(
            f"the table {table} uses {engine}, so jobs would run twice;"
            f" run `ALTER TABLE {table} ENGINE=InnoDB`"
        )


def migrate(database: Database, *, take_over: bool) -> list[int]:
    """Bring the tables up to date, and return the versions applied.

    Tables that PHP Queuety made are touched only with `take_over`.
    """
    if database.run(version) >= VERSION:
        return []
    tries = 0
    while True:
        try:
            with closing(database.with_timeouts(_TIMEOUTS).connect()) as db, giving_way.soon(database, db):
                return _apply(db, take_over)
        except DatabaseUnavailable as error:
            if (tries := tries + 1) == _TRIES:
                raise
            log.warning("%s (retrying)", error)
            time.sleep(1)  # lets through those whom the ALTER held up


def _apply(db: Session, take_over: bool) -> list[int]:
    _lock(db)
    if not take_over and exists(db, db.tables.jobs) and not exists(db, db.tables.migrations):
        raise SchemaError(
            f"the table {db.tables.jobs} was made by another program, such as PHP Queuety;"
            " run `queuety migrate` once to share it"
        )
    _LEDGER.ensure(db)
    pending = list(range(version(db) + 1, VERSION + 1))
    for number in pending:
        for step in MIGRATIONS[number - 1]:
            step.ensure(db)
        db.execute(
            f"INSERT IGNORE INTO {db.tables.migrations} (version, applied_at) VALUES (%s, {NOW})", (number,)
        )
    return pending


def _lock(db: Session) -> None:
    """The server frees this lock with the session, and not before a running ALTER has ended."""
    # Every release must arrive at the same name. It is hashed here, since MySQL 9.6 has no SHA1().
    subject = f"queuety migrate {db.rows('SELECT DATABASE()')[0][0]}{db.tables.jobs}"
    name = hashlib.sha1(subject.encode(), usedforsecurity=False).hexdigest()
    try:
        while not db.rows("SELECT GET_LOCK(%s, 10)", (name,))[0][0]:
            log.info("waiting for another process to finish migrating")
    except DatabaseError as error:
        # Galera clusters may refuse it. Then of two that make the same change, one fails and starts over.
        if "GET_LOCK" not in str(error):
            raise


def has_tables(db: Session) -> bool:
    return any(exists(db, table) for table in astuple(db.tables))


def empty_tables(db: Session) -> None:
    for table in astuple(db.tables):
        if table != db.tables.migrations:
            db.execute(f"DELETE FROM {table}")


def drop_tables(db: Session) -> None:
    db.execute(f"DROP TABLE IF EXISTS {', '.join(astuple(db.tables))}")
