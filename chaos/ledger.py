"""What the server saw: every claim that was committed, and the rows as they were left.

Triggers keep the list of claims, so it is exact through any crash and owes nothing to the workers' logs.
"""

import json
import math
from collections import defaultdict

from chaos.records import Claim, Ending, JobRow, LogRow, WorkflowRow
from chaos.sql import Sql
from queuety.storage import migrations

_NOW = "UNIX_TIMESTAMP(SYSDATE(6))"  # NOW() would be the statement's start, before any wait for a lock

_IS_CANCELLED = "{row}.status = 'failed' AND {row}.completed_at IS NOT NULL"
# A worker's claim counts an attempt. A cancel puts a token of its own on the row, and counts none.
_TAKEN_OVER = "(NEW.claim_token IS NOT NULL AND NEW.attempts = OLD.attempts)"

_SCHEMA = (
    "CREATE TABLE chaos_pools (worker VARCHAR(64) PRIMARY KEY, pool VARCHAR(320))",
    "CREATE TABLE chaos_taken (id SERIAL, job BIGINT, token BIGINT UNSIGNED, handler VARCHAR(255),"
    " worker VARCHAR(64), batched BOOL, at DOUBLE)",
    "CREATE TABLE chaos_ended (id SERIAL, job BIGINT, token BIGINT UNSIGNED, ending VARCHAR(16), at DOUBLE)",
    "CREATE TABLE chaos_cancelled (id SERIAL, job BIGINT, at DOUBLE)",
    "CREATE TABLE chaos_renewals (id SERIAL, pool VARCHAR(320), at DOUBLE)",
    "CREATE TABLE chaos_replaced (id SERIAL, job BIGINT, at DOUBLE)",
    "CREATE TRIGGER chaos_replacements AFTER UPDATE ON queuety_jobs FOR EACH ROW"
    " IF OLD.debounce_until IS NOT NULL AND OLD.status = 'pending' AND NEW.payload <> OLD.payload THEN"
    f" INSERT INTO chaos_replaced VALUES (NULL, NEW.id, {_NOW}); END IF",
    "CREATE TRIGGER chaos_renewals AFTER UPDATE ON queuety_workers FOR EACH ROW"
    " IF NEW.lease_until > OLD.lease_until THEN"
    f" INSERT INTO chaos_renewals VALUES (NULL, NEW.pod, {_NOW}); END IF",
    "CREATE TRIGGER chaos_cancels AFTER UPDATE ON queuety_jobs FOR EACH ROW"
    f" IF {_IS_CANCELLED.format(row='NEW')} THEN"
    f" INSERT INTO chaos_cancelled VALUES (NULL, NEW.id, {_NOW}); END IF",
    "CREATE TRIGGER chaos_pools AFTER INSERT ON queuety_workers FOR EACH ROW"
    " INSERT IGNORE INTO chaos_pools VALUES (NEW.name, NEW.pod)",
    f"""CREATE TRIGGER chaos_claims AFTER UPDATE ON queuety_jobs FOR EACH ROW
    IF NOT OLD.claim_token <=> NEW.claim_token THEN
        IF OLD.claim_token IS NOT NULL THEN
            INSERT INTO chaos_ended VALUES (NULL, OLD.id, OLD.claim_token, CASE
                WHEN NEW.status = 'completed' THEN '{Ending.COMPLETED}'
                WHEN {_TAKEN_OVER} OR NEW.status = 'failed' THEN '{Ending.CANCELLED}'
                WHEN NEW.attempts < OLD.attempts THEN '{Ending.REFUNDED}'
                ELSE '{Ending.CHARGED}' END, {_NOW});
        END IF;
        IF NEW.claim_token IS NOT NULL AND NOT {_TAKEN_OVER} THEN
            INSERT INTO chaos_taken VALUES
                (NULL, NEW.id, NEW.claim_token, NEW.handler, NEW.claimed_by, NEW.claim_batched, {_NOW});
        END IF;
    END IF""",
)

_LEFTOVERS = (
    "SELECT CONCAT('the claim of job ', id) FROM queuety_jobs"
    " WHERE status = 'processing' OR claim_token IS NOT NULL",
    "SELECT CONCAT('the lock ', lock_key) FROM queuety_locks",
    "SELECT CONCAT('the wait of job ', job_id, ' for a lock') FROM queuety_lock_waiters",
    "SELECT CONCAT('the wait of workflow ', run_id, ' for job ', job_id) FROM queuety_flow_parts",
    "SELECT CONCAT('the order key ', hash) FROM queuety_order_keys",
    "SELECT CONCAT('the wait of job ', job_id, ' for its order key') FROM queuety_order_waiters",
)


class Ledger:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def create(self) -> None:
        """With the queue's own tables, in an empty database."""
        migrations.migrate(self._sql.database, take_over=False)
        for statement in _SCHEMA:
            self._sql(statement)

    def unfinished(self) -> int:
        return self._sql.count("queuety_jobs WHERE status IN ('pending', 'processing')")

    def unfinished_in(self, queue: str) -> int:
        return self._sql.count("queuety_jobs WHERE queue = %s AND status IN ('pending', 'processing')", queue)

    def pool_running(self, key: int) -> str | None:
        rows = self._sql(
            "SELECT pool FROM queuety_jobs JOIN chaos_pools ON worker = claimed_by"
            " WHERE status = 'processing' AND JSON_EXTRACT(payload, '$.key') = %s",
            key,
        )
        return str(rows[0][0]) if rows else None

    def claims(self) -> list[Claim]:
        pools: dict[str, str] = dict(self._sql("SELECT worker, pool FROM chaos_pools"))
        ends = {
            (job, token): (at, Ending(ending))
            for job, token, ending, at in self._sql("SELECT job, token, ending, at FROM chaos_ended")
        }
        taken = self._sql("SELECT job, token, handler, worker, batched, at FROM chaos_taken ORDER BY id")
        return [
            Claim(
                job, token, handler, pools[who], bool(batched), at, *ends.get((job, token), (math.inf, None))
            )
            for job, token, handler, who, batched, at in taken
        ]

    def jobs(self) -> list[JobRow]:
        cancelled: dict[int, float] = dict(self._sql("SELECT job, MIN(at) FROM chaos_cancelled GROUP BY job"))
        replaced: dict[int, float] = dict(self._sql("SELECT job, MAX(at) FROM chaos_replaced GROUP BY job"))
        expired = {
            job
            for (job,) in self._sql(
                "SELECT job_id FROM queuety_logs WHERE JSON_EXTRACT(context, '$.expired') IS NOT NULL"
            )
        }
        rows = self._sql(
            f"SELECT id, payload, result, IF({_IS_CANCELLED.format(row='j')}, 'cancelled', status),"
            " attempts, max_attempts FROM queuety_jobs j"
        )
        return [
            JobRow(
                *(job, json.loads(payload).get("key"), status, attempts, most, _text(result)),
                cancelled_at=cancelled.get(job),
                expired=job in expired,
                replaced_at=replaced.get(job),
            )
            for job, payload, result, status, attempts, most in rows
        ]

    def renewals(self) -> dict[str, list[float]]:
        found = defaultdict(list)
        for pool, at in self._sql("SELECT pool, at FROM chaos_renewals"):
            found[pool].append(at)
        return found

    def logs(self) -> list[LogRow]:
        rows = self._sql("SELECT job_id, event, error_class FROM queuety_logs WHERE error_class IS NOT NULL")
        return [LogRow(*row) for row in rows]

    def workflows(self) -> list[WorkflowRow]:
        rows = self._sql(
            "SELECT status, state FROM queuety_flow_runs JOIN queuety_flow_states ON run_id = id"
        )
        states = ((status, json.loads(state)) for status, state in rows)
        return [WorkflowRow(state["key"], status, state) for status, state in states]

    def leftovers(self) -> list[str]:
        return [what for query in _LEFTOVERS for (what,) in self._sql(query)]


def _text(result: str | None) -> str | None:
    """Each result is a JSON string with nothing escaped. One that is torn must reach the checker too."""
    return result[1:-1] if result and result[0] == result[-1] == '"' else result and f"no string: {result}"
