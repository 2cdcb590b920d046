"""Version 2: many jobs in a worker, what an app and its jobs tell each other, and which job runs when.

Each column may be left out, so older workers run on beside it.
"""

from queuety.storage.migrations.table import Table

_ID = "BIGINT UNSIGNED NOT NULL"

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
    Table(
        "workers",
        {
            "concurrency": "INT UNSIGNED NOT NULL DEFAULT 1",
            "busy_slots": "INT UNSIGNED",
            "short_of_cpu": "INT UNSIGNED NOT NULL DEFAULT 0",
            "held_slots": "INT UNSIGNED NOT NULL DEFAULT 0",
            "problems": "TEXT",  # errors that need a person, one on each line
        },
    ),
    # Until when the operator would start a pod with this catalog. NULL if none has said so.
    Table("catalogs", {"served_until": "DATETIME(6)"}),
    # A gate's starts are numbered, so that a check subtracts two positions and counts no rows.
    Table("rate_starts", {"position": "BIGINT UNSIGNED"}, {"idx_position": "gate, position"}),
)
