"""The limit for jobs that are claimed one at a time: two round trips for each, and nothing else.

The first completes the last job if its token holds, logs it, and locks the next. The second claims that one,
and commits.
"""

import json
import os
import secrets

from benchmarks.harness.journal import Journal
from queuety.db.address import Address
from queuety.db.database import Database
from queuety.db.session import NOW


def main() -> None:
    journal = Journal.from_environment()
    db = Database(Address.parse(os.environ["QUEUETY_DATABASE_URL"]), "queuety_", pipelined=True).connect()
    db.set_autocommit(False)
    jobs, logs = db.tables.jobs, db.tables.logs
    while rows := db.rows(
        f"SELECT id, payload FROM {jobs} FORCE INDEX (idx_order)"
        " WHERE queue = 'default' AND status = 'pending' AND priority IN (3, 2, 1, 0)"
        f" AND available_at <= {NOW} ORDER BY priority DESC, available_at, id LIMIT 1 FOR UPDATE SKIP LOCKED"
    ):
        (job_id, payload), token = rows[0], secrets.randbits(63)
        db.defer(
            f"UPDATE {jobs} SET status = 'processing', reserved_at = {NOW}, attempts = attempts + 1,"
            f" claim_token = {token:d} WHERE id = {job_id:d}"
        )
        db.execute("COMMIT")
        journal.note(json.loads(payload)["number"])
        db.defer(
            f"UPDATE {jobs} SET status = 'completed', completed_at = {NOW}, claim_token = NULL"
            f" WHERE id = {job_id:d} AND claim_token = {token:d}"
        )
        db.defer(
            f"INSERT INTO {logs} (job_id, handler, event, attempt, duration_ms, memory_peak_kb)"
            f" VALUES ({job_id:d}, 'noop', 'completed', 1, 0, 0)"
        )
    db.execute("COMMIT")


if __name__ == "__main__":
    main()
