"""Version 1: the tables shared with PHP Queuety, our additions to them, and our own."""

from queuety.db.migrations.table import ID, Table

_STAMP = "DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP"
_QUEUE = "VARCHAR(64) NOT NULL DEFAULT 'default'"
_FLAG = "TINYINT(1) NOT NULL DEFAULT 0"
_GATE = "VARCHAR(255) NOT NULL"

_SHARED = (
    Table(
        "jobs",
        {
            "id": ID,
            "queue": _QUEUE,
            "handler": "VARCHAR(255) NOT NULL",
            "payload": "LONGTEXT NOT NULL",
            "payload_hash": "VARCHAR(64)",
            "priority": "TINYINT NOT NULL DEFAULT 0",
            "status": "ENUM('pending','processing','completed','failed','buried') NOT NULL DEFAULT 'pending'",
            "attempts": "TINYINT UNSIGNED NOT NULL DEFAULT 0",
            "max_attempts": "TINYINT UNSIGNED NOT NULL DEFAULT 3",
            "available_at": _STAMP,
            "reserved_at": "DATETIME",
            "completed_at": "DATETIME",
            "failed_at": "DATETIME",
            "error_message": "TEXT",
            "workflow_id": "BIGINT UNSIGNED",
            "step_index": "TINYINT UNSIGNED",
            "depends_on": "BIGINT UNSIGNED",
            "batch_id": "BIGINT UNSIGNED",
            "concurrency_group": "VARCHAR(191)",
            "concurrency_limit": "SMALLINT UNSIGNED",
            "cost_units": "INT UNSIGNED NOT NULL DEFAULT 1",
            "heartbeat_data": "JSON",
            "created_at": _STAMP,
            # Ours from here on.
            "not_before": "DATETIME(6)",  # available_at to the microsecond
            "checked": _FLAG,  # a job definition accepted the payload
            "run_alone": _FLAG,  # never again in a batch
            "run_id": "BIGINT UNSIGNED",  # the workflow run that it is a step of
            # The claim. It holds all that a process without the app needs to settle it.
            "claimed_by": "VARCHAR(64)",
            "claim_token": "BIGINT UNSIGNED",
            "claim_attempt": "TINYINT UNSIGNED",
            "claim_batched": _FLAG,
            "retry_delay": "DOUBLE",
            "has_failed_hook": _FLAG,
        },
        {
            "idx_queue_claim": "queue, status, priority, id, available_at",  # PHP forces this one
            "idx_status_completed": "status, completed_at",
            "idx_depends": "depends_on",
            "idx_order": "queue, status, priority DESC, available_at, id",
            "idx_lane": "queue, status, priority, handler, concurrency_group, available_at, id",
        },
    ),
    Table(
        "logs",
        {
            "id": ID,
            "job_id": "BIGINT UNSIGNED",
            "workflow_id": "BIGINT UNSIGNED",
            "step_index": "TINYINT UNSIGNED",
            "handler": "VARCHAR(255) NOT NULL",
            "queue": _QUEUE,
            "event": "ENUM('started','completed','failed','buried','retried','workflow_started',"
            "'workflow_completed','workflow_failed','workflow_paused','workflow_resumed',"
            "'workflow_cancelled','workflow_rewound','workflow_forked','workflow_deadline_exceeded',"
            "'debug') NOT NULL",
            "attempt": "TINYINT UNSIGNED",
            "duration_ms": "INT UNSIGNED",
            "memory_peak_kb": "INT UNSIGNED",
            "error_message": "TEXT",
            "error_class": "VARCHAR(255)",
            "error_trace": "TEXT",
            "context": "JSON",
            "created_at": _STAMP,
        },
        {"idx_job": "job_id", "idx_handler": "handler"},
    ),
    Table(
        "locks",
        {
            "lock_key": "VARCHAR(255) NOT NULL",
            "owner": "VARCHAR(64) NOT NULL",
            "acquired_at": _STAMP,
            "expires_at": "DATETIME",
            # Ours from here on.
            "job_id": "BIGINT UNSIGNED",
            "claim_token": "BIGINT UNSIGNED",
            "hold_seconds": "INT UNSIGNED",
            "gate": "VARCHAR(255)",
        },
        {"idx_job": "job_id"},
        primary_key="lock_key",
    ),
    Table(
        "queue_states",
        {"queue": "VARCHAR(64) NOT NULL", "paused": _FLAG, "paused_at": "DATETIME"},
        primary_key="queue",
    ),
    Table(
        "webhooks",
        {
            "id": ID,
            "event": "VARCHAR(64) NOT NULL",
            "url": "VARCHAR(2048) NOT NULL",
            "created_at": _STAMP,
            "secret": "VARCHAR(255)",  # ours
        },
    ),
    Table(
        "batches",
        {
            "id": ID,
            "name": "VARCHAR(255)",
            "total_jobs": "INT UNSIGNED NOT NULL DEFAULT 0",
            "pending_jobs": "INT UNSIGNED NOT NULL DEFAULT 0",
            "failed_jobs": "INT UNSIGNED NOT NULL DEFAULT 0",
            "failed_job_ids": "LONGTEXT NOT NULL",
            "options": "LONGTEXT NOT NULL",
            "cancelled_at": "DATETIME",
            "created_at": _STAMP,
            "finished_at": "DATETIME",
        },
    ),
)

_OWN = (
    Table(
        "workers",
        {
            "name": "VARCHAR(64) NOT NULL",
            "pool": "VARCHAR(320)",
            "pod": "VARCHAR(320)",
            "template": "VARCHAR(64)",
            "queues": "TEXT NOT NULL",
            "children": "INT UNSIGNED NOT NULL",
            "busy": "INT UNSIGNED NOT NULL",
            "short_of_memory": "INT UNSIGNED NOT NULL",
            "draining": _FLAG,
            "lease_seconds": "DOUBLE NOT NULL",
            "lease_until": "DATETIME(6) NOT NULL",
            "retiring_until": "DATETIME(6)",
            "retired": _FLAG,
            "started_at": "DATETIME NOT NULL",
        },
        primary_key="name",
    ),
    Table(
        "witness",
        {
            "id": "TINYINT NOT NULL",
            "stamped_at": "DATETIME(6) NOT NULL",
            "steady_since": "DATETIME(6) NOT NULL",
        },
    ),
    Table(
        "catalogs",
        {
            "template": "VARCHAR(64) NOT NULL",
            "pool": "VARCHAR(320)",
            "content": "LONGTEXT NOT NULL",
            "published_at": "DATETIME(6) NOT NULL",
        },
        primary_key="template",
    ),
    Table(
        "gates",
        {
            "name": _GATE,
            "touched_at": "DATETIME NOT NULL",
            # A gate on a handler's default key stands before all of its lanes.
            "handler": "VARCHAR(255)",
            "closed_until": "DATETIME(6)",
            "closed_queue": "VARCHAR(64)",  # these two narrow a closure to some of the lanes
            "closed_group": "VARCHAR(191)",
            "capacity": "INT UNSIGNED",
            "window_seconds": "DOUBLE",
            # The job that is first in line for a budget.
            "turn_job": "BIGINT UNSIGNED",
            "turn_until": "DATETIME(6)",
        },
        {"idx_handler": "handler", "idx_closed": "closed_until", "idx_touched": "touched_at"},
        primary_key="name",
    ),
    Table(
        "rate_starts",
        {"gate": _GATE, "claim_token": "BIGINT UNSIGNED NOT NULL", "expires_at": "DATETIME(6) NOT NULL"},
        {"idx_expires": "expires_at"},
        primary_key="gate, claim_token",
    ),
    Table(
        "lock_waiters",
        {"lock_key": "VARCHAR(255) NOT NULL", "job_id": "BIGINT UNSIGNED NOT NULL"},
        primary_key="lock_key, job_id",
    ),
    Table(
        "unique_keys",
        {"hash": "CHAR(64) CHARACTER SET ascii NOT NULL", "job_id": "BIGINT UNSIGNED"},
        primary_key="hash",
    ),
)

_RUN = "BIGINT UNSIGNED NOT NULL"

# PHP Queuety has taken the names workflows, signals and schedules.
_ORCHESTRATION = (
    Table(
        "flow_runs",
        {
            "id": ID,
            "name": "VARCHAR(255) NOT NULL",
            "handler": "VARCHAR(255)",  # that of its first step, which tells whose run it is
            "plan": "MEDIUMTEXT NOT NULL",
            "status": "VARCHAR(16) NOT NULL",
            "stage": "INT UNSIGNED NOT NULL",
            "parts_left": "INT UNSIGNED NOT NULL",
            "output_bytes": "BIGINT UNSIGNED NOT NULL",
            "cost": "BIGINT UNSIGNED NOT NULL",
            "max_cost": "BIGINT UNSIGNED",
            "error": "TEXT",
            "created_at": "DATETIME NOT NULL",
            "finished_at": "DATETIME",
        },
        {"idx_finished": "finished_at"},
    ),
    # Apart from the run's row, which every step locks and rewrites.
    Table(
        "flow_states",
        {"run_id": _RUN, "state": "LONGTEXT NOT NULL", "step_input": "LONGTEXT"},
        primary_key="run_id",
    ),
    Table(
        "flow_parts",
        {
            "run_id": _RUN,
            "job_id": "BIGINT UNSIGNED NOT NULL",
            "number": "INT UNSIGNED NOT NULL",
            "output": "LONGTEXT",
        },
        primary_key="run_id, job_id",
    ),
    Table(
        "flow_signals",
        {
            "id": ID,
            "run_id": _RUN,
            "name": "VARCHAR(191) COLLATE utf8mb4_bin NOT NULL",
            "data": "LONGTEXT NOT NULL",
        },
        {"idx_run": "run_id"},
    ),
    Table(
        "timetable",
        {
            "name": "VARCHAR(255) NOT NULL",
            "version": "CHAR(32) CHARACTER SET ascii NOT NULL",
            "queue": _QUEUE,
            "content": "LONGTEXT NOT NULL",
            "next_at": "DATETIME(6) NOT NULL",
            "registered_at": "DATETIME(6) NOT NULL",
            # The same in all versions of a name.
            "paused": _FLAG,
            "last_at": "DATETIME(6)",
            "last_job": "BIGINT UNSIGNED",
        },
        {"idx_next": "next_at"},
        primary_key="name, version",
    ),
)

STEPS = _SHARED + _OWN + _ORCHESTRATION
