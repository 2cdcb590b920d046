"""Version 2: many jobs in a worker, results, order and expiry, batches, checkpoints and the dashboard.

Each column may be left out, so older workers run on beside it.
"""

from queuety.db.migrations.table import ID, Table

_ID = _COUNT = "BIGINT UNSIGNED NOT NULL"
_FINGERPRINT = "CHAR(16) CHARACTER SET ascii NOT NULL"

STEPS = (
    Table(
        "jobs",
        {
            # Set after a crash: how many other jobs may run in the same worker as this one.
            "max_neighbours": "SMALLINT UNSIGNED",
            # Each is JSON, in ASCII.
            "tags": "TEXT",
            "metadata": "TEXT",
            "progress": "TEXT",
            "result": "MEDIUMTEXT",
            "expires_at": "DATETIME(6)",
            "order_key": "VARBINARY(764)",
            "debounce_until": "DATETIME(6)",  # no dispatch puts it off beyond this
            "member_of": "BIGINT UNSIGNED",  # its batch; `batch_id` is PHP Queuety's
            "has_checkpoints": "TINYINT(1) NOT NULL DEFAULT 0",
            "claimed_at": "DATETIME(6)",  # unlike reserved_at, it is not renewed while the job runs
        },
    ),
    Table(
        "job_tags",
        {"tag": "VARBINARY(764) NOT NULL", "job_id": _ID},
        {"idx_job": "job_id"},
        primary_key="tag, job_id",
    ),
    Table(
        "expiries",
        {"job_id": _ID, "due_at": "DATETIME(6) NOT NULL"},
        {"idx_due": "due_at"},
        primary_key="job_id",
    ),
    # Each has the job whose turn it is. `held_until` is for one that was ended while it ran.
    Table(
        "order_keys",
        {"hash": _ID, "job_id": "BIGINT UNSIGNED", "held_until": "DATETIME(6)"},
        primary_key="hash",
    ),
    Table(
        "order_waiters",
        {"job_id": _ID, "hash": _ID, "marked": "TINYINT(1) NOT NULL"},
        {"idx_key": "hash, job_id", "idx_marked": "marked, job_id"},
        primary_key="job_id",
    ),
    Table(
        "turns",
        {
            "queue": "VARCHAR(64) NOT NULL",
            "priority": "TINYINT NOT NULL",
            "handler": "VARCHAR(255) NOT NULL",
            "concurrency_group": "VARCHAR(191)",
            "taken_at": "DATETIME(6) NOT NULL",
        },
        primary_key="queue, priority, handler",
    ),
    # PHP Queuety has taken the name batches.
    Table(
        "job_batches",
        {
            "id": ID,
            "name": "VARCHAR(191) NOT NULL",
            "handler": "VARCHAR(255) NOT NULL",
            "queue": "VARCHAR(64) NOT NULL",
            "created_at": "DATETIME NOT NULL",
            "finished_at": "DATETIME",
            "on_success": "TEXT",
            "on_finish": "TEXT",
            "success_job": "BIGINT UNSIGNED",
            "finish_job": "BIGINT UNSIGNED",
        },
        {"idx_finished": "finished_at, id", "idx_name": "name, id"},
    ),
    Table(
        "batch_members",
        {"batch_id": _ID, "job_id": _ID, "state": "TINYINT NOT NULL DEFAULT 0"},
        {"idx_state": "batch_id, state, job_id"},
        primary_key="batch_id, job_id",
    ),
    # Only the sum of a batch's rows has a meaning.
    Table(
        "batch_counts",
        {"batch_id": _ID, "shard": _ID}
        | dict.fromkeys(("pending", "completed", "buried", "cancelled"), "BIGINT NOT NULL"),
        primary_key="batch_id, shard",
    ),
    # Apart from the batch's row, which a caller who adds members may hold.
    Table("batch_cancels", {"batch_id": _ID}, primary_key="batch_id"),
    Table(
        "checkpoints",
        {"job_id": _ID, "name": "VARBINARY(764) NOT NULL", "value": "MEDIUMTEXT NOT NULL"},
        primary_key="job_id, name",
    ),
    Table(
        "workers",
        {
            "concurrency": "INT UNSIGNED NOT NULL DEFAULT 1",
            "busy_slots": "INT UNSIGNED",
            "short_of_cpu": "INT UNSIGNED NOT NULL DEFAULT 0",
            "held_slots": "INT UNSIGNED NOT NULL DEFAULT 0",
            "problems": "TEXT",  # errors that need a person, one on each line
            "wants_protection": "TINYINT(1)",  # NULL for a worker that never asks
            "protected": "TINYINT(1) NOT NULL DEFAULT 0",
            "memory_bytes": "BIGINT UNSIGNED",
            "memory_limit_bytes": "BIGINT UNSIGNED",
            "size_reason": "TEXT",  # why it has this many worker processes
        },
    ),
    # Until when the operator would start a pod with this catalog. NULL if none has said so.
    Table("catalogs", {"served_until": "DATETIME(6)"}),
    # A gate's starts are numbered, so that a check subtracts two positions and counts no rows.
    Table("rate_starts", {"position": "BIGINT UNSIGNED"}, {"idx_position": "gate, position"}),
    # What the operator says of each pool, as JSON.
    Table(
        "pool_reports",
        {"pool": "VARCHAR(320) NOT NULL", "content": "TEXT NOT NULL", "reported_at": "DATETIME(6) NOT NULL"},
        primary_key="pool",
    ),
    Table("logs", {"wait_ms": "INT UNSIGNED"}),
    # The tables below are drawn from the log, up to this row of it.
    Table("log_position", {"id": "TINYINT NOT NULL", "log_id": _ID}),
    Table(
        "minute_sums",
        {"queue": "VARCHAR(64) NOT NULL", "minute": "DATETIME NOT NULL"}
        | dict.fromkeys(("completed", "failed", "buried", "waits", "wait_ms", "longest_wait_ms"), _COUNT),
        {"idx_minute": "minute"},
        primary_key="queue, minute",
    ),
    Table(
        "error_groups",
        {
            "fingerprint": _FINGERPRINT,
            "handler": "VARCHAR(255) NOT NULL",
            "error_class": "VARCHAR(255) NOT NULL",
            "failures": _COUNT,
            "first_at": "DATETIME NOT NULL",
            "last_at": "DATETIME NOT NULL",
            "place": "TEXT",
            "message": "TEXT NOT NULL",
            "job_id": "BIGINT UNSIGNED",
        },
        {"idx_last": "last_at, fingerprint"},
        primary_key="fingerprint",
    ),
    # The error that each job was last buried for.
    Table(
        "burials",
        {"job_id": _ID, "fingerprint": _FINGERPRINT},
        {"idx_error": "fingerprint, job_id"},
        primary_key="job_id",
    ),
)
