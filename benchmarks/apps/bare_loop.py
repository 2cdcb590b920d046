"""The limit: the least SQL that drains Queuety's tables and leaves the same record.

One durable transaction completes the last batch, writes its log rows, and claims the next. It has no
lanes, limits, leases, fencing, time limits, metrics, log lines or recycling.
"""

import json
import os
from collections.abc import Sequence

from benchmarks.harness.journal import Journal
from queuety.db.address import Address
from queuety.db.database import Database
from queuety.db.session import NOW, Session, id_list
from queuety.models import MAX_PREFETCH


def complete(db: Session, ids: Sequence[int]) -> None:
    db.execute(
        f"UPDATE {db.tables.jobs} SET status = 'completed', completed_at = {NOW} WHERE id IN ({id_list(ids)})"
    )
    values = ",".join(f"({job_id:d}, 'noop', 'completed', 1, 0, 0)" for job_id in ids)
    db.execute(
        f"INSERT INTO {db.tables.logs} (job_id, handler, event, attempt, duration_ms, memory_peak_kb)"
        f" VALUES {values}"
    )


def claim(db: Session) -> dict[int, str]:
    """Payloads by id."""
    rows = db.rows(
        f"SELECT id, payload FROM {db.tables.jobs} FORCE INDEX (idx_order)"
        " WHERE queue = 'default' AND status = 'pending' AND priority IN (3, 2, 1, 0)"
        f" AND available_at <= {NOW} ORDER BY priority DESC, available_at, id"
        f" LIMIT {MAX_PREFETCH} FOR UPDATE SKIP LOCKED"
    )
    batch: dict[int, str] = dict(rows)
    if batch:
        db.execute(
            f"UPDATE {db.tables.jobs} SET status = 'processing', reserved_at = {NOW}, attempts = attempts + 1"
            f" WHERE id IN ({id_list(batch)})"
        )
    return batch


def main() -> None:
    journal = Journal.from_environment()
    database = Database(Address.parse(os.environ["QUEUETY_DATABASE_URL"]), "queuety_")

    def exchange(db: Session) -> dict[int, str]:
        complete(db, list(batch))
        return claim(db)

    batch = database.transact(claim)
    while batch:
        for payload in batch.values():
            journal.note(json.loads(payload)["number"])
        batch = database.transact(exchange)


if __name__ == "__main__":
    main()
