"""Version 2: many jobs in a worker, and what an app and its jobs tell each other.

Each column may be left out, so older workers run on beside it.
"""

from queuety.storage.migrations.table import Table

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
        },
    ),
    Table(
        "job_tags",
        {"tag": "VARBINARY(764) NOT NULL", "job_id": "BIGINT UNSIGNED NOT NULL"},
        {"idx_job": "job_id"},
        primary_key="tag, job_id",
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
