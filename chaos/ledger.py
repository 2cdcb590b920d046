"""What the server saw: every committed claim, callback and checkpoint, and the rows as they were left.

Triggers keep those lists, so they are exact through any crash and owe nothing to the workers' logs.
"""

import json
import math
from collections import defaultdict
from dataclasses import replace

from chaos import terms
from chaos.records import BatchRow, Callback, Change, Claim, Ending, JobRow, LogRow, WorkflowRow, Write
from chaos.sql import Sql
from queuety.db import migrations

_NOW = "UNIX_TIMESTAMP(SYSDATE(6))"  # NOW() would be the statement's start, before any wait for a lock

_IS_CANCELLED = "{row}.status = 'failed' AND {row}.completed_at IS NOT NULL"
# A worker's claim counts an attempt. A cancel puts a token of its own on the row, and counts none.
_TAKEN_OVER = "(NEW.claim_token IS NOT NULL AND NEW.attempts = OLD.attempts)"
_HAS_ENDED = "({row}.status NOT IN ('pending', 'processing'))"
_STATUS = f"IF({_IS_CANCELLED}, 'cancelled', {{row}}.status)"
_COUNTED = ("pending", "completed", "buried", "cancelled")

_SCHEMA = (
    "CREATE TABLE chaos_pools (worker VARCHAR(64) PRIMARY KEY, pool VARCHAR(320))",
    "CREATE TABLE chaos_taken (id SERIAL, job BIGINT, token BIGINT UNSIGNED, handler VARCHAR(255),"
    " worker VARCHAR(64), at DOUBLE)",
    "CREATE TABLE chaos_ended (id SERIAL, job BIGINT, token BIGINT UNSIGNED, ending VARCHAR(16), at DOUBLE,"
    " prefetched BOOL)",
    "CREATE TABLE chaos_cancelled (id SERIAL, job BIGINT, at DOUBLE)",
    "CREATE TABLE chaos_renewals (id SERIAL, pool VARCHAR(320), at DOUBLE)",
    "CREATE TABLE chaos_replaced (id SERIAL, job BIGINT, at DOUBLE)",
    "CREATE TABLE chaos_handed_in (id SERIAL, job BIGINT, token BIGINT UNSIGNED, at DOUBLE)",
    "CREATE TRIGGER chaos_results AFTER INSERT ON queuety_outbox FOR EACH ROW IF NEW.kind = 'result' THEN"
    " INSERT INTO chaos_handed_in VALUES"
    f" (NULL, NEW.subject, JSON_UNQUOTE(JSON_EXTRACT(NEW.data, '$.token')), {_NOW}); END IF",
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
                ELSE '{Ending.CHARGED}' END, {_NOW}, OLD.claim_batched);
        END IF;
        IF NEW.claim_token IS NOT NULL AND NOT {_TAKEN_OVER} THEN
            INSERT INTO chaos_taken VALUES
                (NULL, NEW.id, NEW.claim_token, NEW.handler, NEW.claimed_by, {_NOW});
        END IF;
    END IF""",
    "CREATE TABLE chaos_members (id SERIAL, job BIGINT, status VARCHAR(16), at DOUBLE)",
    "CREATE TABLE chaos_callbacks (id SERIAL, payload TEXT, handler VARCHAR(255), job BIGINT, at DOUBLE)",
    "CREATE TABLE chaos_writes (id SERIAL, job BIGINT, name VARCHAR(191), value TEXT, at DOUBLE)",
    f"""CREATE TRIGGER chaos_batches AFTER INSERT ON queuety_jobs FOR EACH ROW
    IF NEW.member_of IS NOT NULL THEN
        INSERT INTO chaos_members VALUES (NULL, NEW.id, 'pending', {_NOW});
    ELSEIF NEW.handler IN ('{terms.ON_SUCCESS}', '{terms.ON_FINISH}') THEN
        INSERT INTO chaos_callbacks VALUES (NULL, NEW.payload, NEW.handler, NEW.id, {_NOW});
    END IF""",
    "CREATE TRIGGER chaos_members AFTER UPDATE ON queuety_jobs FOR EACH ROW IF NEW.member_of IS NOT NULL"
    f" AND {_HAS_ENDED.format(row='OLD')} <> {_HAS_ENDED.format(row='NEW')} THEN"
    f" INSERT INTO chaos_members VALUES (NULL, NEW.id, {_STATUS.format(row='NEW')}, {_NOW}); END IF",
    *(
        f"CREATE TRIGGER chaos_writes_by_{event} AFTER {event} ON queuety_checkpoints FOR EACH ROW"
        f" INSERT INTO chaos_writes VALUES (NULL, NEW.job_id, NEW.name, NEW.value, {_NOW})"
        for event in ("insert", "update")
    ),
)

_OF_ALL_QUEUES = "FROM queuety_minute_sums WHERE queue = ''"
# Each has where it is summed, and its events in the log.
_SUMS = {
    "completed attempts": (f"SUM(completed) {_OF_ALL_QUEUES}", "'completed'"),
    "failed attempts": (f"SUM(failed + buried) {_OF_ALL_QUEUES}", "'failed', 'buried'"),
    "grouped failures": ("SUM(failures) FROM queuety_error_groups", "'failed', 'buried'"),
}

_LEFTOVERS = (
    "SELECT CONCAT('the claim of job ', id) FROM queuety_jobs"
    " WHERE status = 'processing' OR claim_token IS NOT NULL",
    "SELECT CONCAT('the lock ', lock_key) FROM queuety_locks",
    "SELECT CONCAT('the wait of job ', job_id, ' for a lock') FROM queuety_lock_waiters",
    "SELECT CONCAT('the wait of workflow ', run_id, ' for job ', job_id) FROM queuety_flow_parts",
    "SELECT CONCAT('the order key ', hash) FROM queuety_order_keys",
    "SELECT CONCAT('the wait of job ', job_id, ' for its order key') FROM queuety_order_waiters",
    "SELECT CONCAT('the hold of the stopping job ', job_id) FROM queuety_stopping_jobs"
    " WHERE COALESCE(held_until > UTC_TIMESTAMP() + INTERVAL 8 SECOND, 1)",
    "SELECT CONCAT('the unfinished batch ', id) FROM queuety_job_batches WHERE finished_at IS NULL",
    "SELECT CONCAT('a checkpoint of the completed job ', id) FROM queuety_checkpoints"
    " JOIN queuety_jobs ON id = job_id WHERE status = 'completed'",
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
            (job, token): (at, Ending(ending), bool(prefetched))
            for job, token, ending, at, prefetched in self._sql(
                "SELECT job, token, ending, at, prefetched FROM chaos_ended"
            )
        }
        taken = self._sql("SELECT job, token, handler, worker, at FROM chaos_taken ORDER BY id")
        results = self._sql("SELECT job, token, MIN(at) FROM chaos_handed_in GROUP BY job, token")
        handed_in = {(job, token): at for job, token, at in results}
        return [
            replace(
                Claim(job, token, handler, pools[who], at, *ends.get((job, token), (math.inf, None))),
                handed_in=handed_in.get((job, token), math.inf),
            )
            for job, token, handler, who, at in taken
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
        histories = defaultdict(list)
        for job, status, at in self._sql("SELECT job, status, at FROM chaos_members ORDER BY id"):
            histories[job].append(Change(status, at))
        rows = self._sql(
            f"SELECT id, payload, result, {_STATUS.format(row='j')},"
            " attempts, max_attempts, member_of, is_superseded FROM queuety_jobs j"
        )
        return [
            JobRow(
                *(job, json.loads(payload).get("key"), status, attempts, most, _text(result)),
                cancelled_at=cancelled.get(job),
                expired=job in expired,
                superseded=bool(superseded),
                replaced_at=replaced.get(job),
                batch=batch,
                history=tuple(histories.get(job, ())),
            )
            for job, payload, result, status, attempts, most, batch, superseded in rows
        ]

    def batches(self) -> list[BatchRow]:
        rows = self._sql(
            f"SELECT id, name, {', '.join(f'SUM(c.{status})' for status in _COUNTED)}"
            " FROM queuety_job_batches LEFT JOIN queuety_batch_counts c ON batch_id = id GROUP BY id, name"
        )
        return [
            BatchRow(
                batch, int(name), {status: int(n) for status, n in zip(_COUNTED, sums, strict=True) if n}
            )
            for batch, name, *sums in rows
        ]

    def callbacks(self) -> list[Callback]:
        rows = self._sql("SELECT payload, handler, job, at FROM chaos_callbacks")
        return [Callback(json.loads(payload)["batch_id"], *rest) for payload, *rest in rows]

    def writes(self) -> list[Write]:
        rows = self._sql("SELECT job, name, value, at FROM chaos_writes ORDER BY id")
        return [Write(job, name, json.loads(value), at) for job, name, value, at in rows]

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

    def sums(self) -> dict[str, tuple[int, int]]:
        found = {}
        for what, (summed, events) in _SUMS.items():
            ((in_sums, in_log),) = self._sql(
                f"SELECT (SELECT {summed}), COUNT(*) FROM queuety_logs"
                f" WHERE event IN ({events}) AND id <= (SELECT log_id FROM queuety_log_position)"
            )
            found[what] = int(in_sums or 0), in_log
        return found

    def leftovers(self) -> list[str]:
        return [what for query in _LEFTOVERS for (what,) in self._sql(query)]


def _text(result: str | None) -> str | None:
    """Each result is a JSON string with nothing escaped. One that is torn must reach the checker too."""
    return result[1:-1] if result and result[0] == result[-1] == '"' else result and f"no string: {result}"
