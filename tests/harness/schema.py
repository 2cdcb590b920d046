"""A database of a test's own, read and written from outside the product."""

import itertools
import threading

import pymysql
from pymysql.cursors import DictCursor

from queuety.db.address import Address
from queuety.db.database import Database

_numbers = itertools.count()


class Schema:
    def __init__(self, server, name=None):
        """A new one, unless it is named."""
        self.server = server
        self.name = name or f"test_{next(_numbers)}"
        self.url = f"{server.url.rpartition('/')[0]}/{self.name}"
        self.address = Address.parse(self.url)
        self.database = Database(self.address, "queuety_")
        self._lock = threading.Lock()
        with self.connect(database=None) as admin:
            admin.query(f"CREATE DATABASE IF NOT EXISTS {self.name}")
        self._connection = None

    def connect(self, **options):
        address = self.address
        login = {"user": address.user, "password": address.password, "database": self.name}
        return pymysql.connect(host=address.host, port=address.port, ssl_disabled=True, **login | options)

    def rows(self, statement, *args):
        with self._lock:
            if self._connection is None:
                self._connection = self.connect(autocommit=True, cursorclass=DictCursor)
            with self._connection.cursor() as cursor:
                cursor.execute(statement, args or None)
                return list(cursor.fetchall())

    def column(self, statement, *args):
        return [next(iter(row.values())) for row in self.rows(statement, *args)]

    def value(self, statement, *args):
        return self.column(statement, *args)[0]

    def job(self, job_id):
        return self.rows("SELECT * FROM queuety_jobs WHERE id = %s", job_id)[0]

    def state(self, job_id):
        job = self.job(job_id)
        return job["status"], job["attempts"]

    def count(self, where="TRUE", *args):
        return self.value(f"SELECT COUNT(*) FROM queuety_jobs WHERE {where}", *args)

    def logs(self, job_id):
        return self.rows("SELECT * FROM queuety_logs WHERE job_id = %s ORDER BY id", job_id)

    def due_in(self, job_id):
        return self.value(
            "SELECT TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), available_at) FROM queuety_jobs WHERE id = %s",
            job_id,
        )

    def insert(self, table="jobs", **columns):
        """A row as another program would write it."""
        if table == "jobs":
            columns = {"payload": "{}", "available_at": "2020-01-01"} | columns
        marks = ", ".join(["%s"] * len(columns))
        self.rows(f"INSERT INTO queuety_{table} ({', '.join(columns)}) VALUES ({marks})", *columns.values())
        return self.value("SELECT LAST_INSERT_ID()")

    def profile(self, handler, *, ms=0, mb=0):
        """Make a handler look as if it had run before."""
        self.rows(
            "INSERT INTO queuety_logs (handler, event, duration_ms, memory_peak_kb, created_at)"
            " VALUES (%s, 'completed', %s, %s, UTC_TIMESTAMP())",
            *(handler, ms, mb * 1024),
        )

    def watch_prefetches(self):
        """Returns a function that gives the ids of all jobs that have been claimed in a batch since.

        A row shows only its last claim, and on a busy machine a batch drags and its rest is claimed anew.
        """
        self.rows("CREATE TABLE batched (id BIGINT UNSIGNED PRIMARY KEY)")
        self.rows(
            "CREATE TRIGGER watch_prefetches AFTER UPDATE ON queuety_jobs FOR EACH ROW"
            " IF NEW.claim_batched THEN INSERT IGNORE INTO batched VALUES (NEW.id); END IF"
        )
        return lambda: set(self.column("SELECT id FROM batched"))

    def make_due(self):
        self.rows(
            "UPDATE queuety_jobs SET available_at = UTC_TIMESTAMP(), not_before = NULL"
            " WHERE status = 'pending'"
        )

    def dump(self):
        """The tables, and of the rows only the versions applied."""
        tables = [
            self.rows(f"SHOW CREATE TABLE {name}")[0]["Create Table"] for name in self.column("SHOW TABLES")
        ]
        versions = ",".join(f"({n}, NOW())" for n in self.column("SELECT version FROM queuety_migrations"))
        return [*tables, f"INSERT INTO queuety_migrations VALUES {versions}"]

    def fingerprint(self):
        """It changes with any definition or grant on the server, and with the versions applied."""
        counters = self.rows(
            "SHOW GLOBAL STATUS WHERE Variable_name REGEXP '^Com_(alter|create|drop|rename|grant|revoke)'"
        )
        return counters, self.rows("SELECT * FROM queuety_migrations")

    def is_in_use(self):
        others = "SELECT 1 FROM information_schema.processlist WHERE db = %s AND id <> CONNECTION_ID()"
        return bool(self.rows(others, self.name))

    def truncate(self):
        """Leave the tables as a migration does: empty, and with ids that start at 1."""
        self.rows("/*!80000 SET information_schema_stats_expiry = 0 */")  # or MySQL answers from a cache
        checks = [
            "SELECT table_name FROM information_schema.tables"
            f" WHERE table_schema = '{self.name}' AND auto_increment > 1",
            *(f"(SELECT '{table}' FROM {table} LIMIT 1)" for table in self.column("SHOW TABLES")),
        ]
        for table in set(self.column(" UNION ALL ".join(checks))) - {"queuety_migrations"}:
            self.rows(f"TRUNCATE {table}")

    def disconnect(self):
        if self._connection:
            self._connection.close()
        self._connection = None
        self.database.close()
