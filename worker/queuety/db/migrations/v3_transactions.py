"""Version 3: changes in the app's transactions, atomic and durable jobs, the types of values, leaders,
limits and schedules that are set at run time, encrypted jobs, effects and follow-ups.

Each column may be left out, so older workers run on beside it.
"""

from queuety.db.migrations.table import ID, Table

_ID = "BIGINT UNSIGNED NOT NULL"
_FLAG = "TINYINT(1) NOT NULL DEFAULT 0"
_COUNT = "BIGINT UNSIGNED NOT NULL DEFAULT 0"
_NAME = "VARCHAR(128) CHARACTER SET ascii NOT NULL"
_KEY = "VARBINARY(1024) NOT NULL"
_VALUE = "LONGTEXT NOT NULL"
_TYPES = "MEDIUMTEXT"  # in ASCII: the types that the plain JSON of another column lacks
_MORE_KEYS = "TEXT CHARACTER SET ascii"  # the unique keys besides payload_hash, with spaces between

STEPS = (
    Table(
        "jobs",
        {
            "nonce": "BIGINT UNSIGNED",  # random, so that an id which is given away again is told apart
            "has_committed": _FLAG,  # set by an atomic job's own transaction
            "passes_key_on": "TINYINT(1)",  # if it is buried; NULL where its dispatch did not say
            "more_keys": _MORE_KEYS,
            "is_superseded": _FLAG,  # it is debounced, and a later job of its key stands for it
            "supersedes": "BIGINT UNSIGNED",  # the job that its debounced key had before it
            "is_resuming": _FLAG,  # it has left at a checkpoint or a wait, so its next start does not expire
            "is_durable": _FLAG,  # it has rows among the waits
            "waits_for": "MEDIUMTEXT",  # the numbers of those that it has left to wait for, as JSON
            "parent_id": "BIGINT UNSIGNED",  # the job that has called it, or whose step it undoes
            "is_undo": _FLAG,
            "is_encrypted": _FLAG,
            "payload_types": _TYPES,
            "result_types": _TYPES,
            "follow_up": "VARCHAR(255)",  # a handler
            "is_follow_up": _FLAG,
        },
    ),
    Table(
        "unique_keys",
        {
            "earlier_id": "BIGINT UNSIGNED",  # a job that had not ended when job_id came
            "retried_at": "DATETIME(6)",
        },
    ),
    Table(
        "checkpoints",
        {
            "connection_id": "BIGINT UNSIGNED",  # the app's, for a row that was written in its transaction
            "value_types": _TYPES,
            "saved_at": "DATETIME(6)",
            "position": "BIGINT UNSIGNED NOT NULL DEFAULT 0",  # it rises as a job finishes its steps
            "undo_job": "MEDIUMTEXT",  # JSON, in ASCII
        },
    ),
    Table(
        "waits",
        {
            "job_id": _ID,
            "number": "INT UNSIGNED NOT NULL",
            "kind": "VARCHAR(32) CHARACTER SET ascii NOT NULL",
            "name": "VARBINARY(764) NOT NULL",
            "started_at": "DATETIME(6)",  # NULL for a signal that has come first
            "due_at": "DATETIME(6)",
            "ended_at": "DATETIME(6)",
            "seen": "INT UNSIGNED",  # counts the times that its job has learnt of ends
            "is_stale": _FLAG,
            "data": "MEDIUMTEXT",  # a signal's JSON and its types, in ASCII
            "children": "INT UNSIGNED NOT NULL DEFAULT 0",
            "handler": "VARCHAR(255)",  # of the children
        },
        primary_key="job_id, number",
    ),
    Table(
        "children",
        {
            "job_id": _ID,
            "parent_id": _ID,
            "step": "INT UNSIGNED NOT NULL",  # the number of its parent's wait
            "position": "INT UNSIGNED NOT NULL",
            "state": "TINYINT NOT NULL DEFAULT 0",
            "is_final": _FLAG,
            "outcome": "MEDIUMTEXT",  # its result's JSON and types, or its error
            "ended_at": "DATETIME(6)",
        },
        {"idx_step": "state, parent_id, step, job_id"},
        primary_key="job_id",
    ),
    Table("flow_states", {"state_types": _TYPES, "step_input_types": _TYPES}),
    Table("flow_parts", {"output_types": _TYPES}),
    Table("flow_signals", {"data_types": _TYPES}),
    Table(
        "outbox",
        {
            "id": ID,
            "kind": "VARCHAR(32) CHARACTER SET ascii NOT NULL",
            "subject": _ID,  # a job or a workflow run
            "queue": "VARCHAR(64)",  # whose pool must wake for it, if any
            "data": "MEDIUMTEXT NOT NULL",  # JSON, in ASCII
            "connection_id": _ID,
            "created_at": "DATETIME(6) NOT NULL",
        },
        {"idx_subject": "subject, kind", "idx_queue": "queue"},
    ),
    Table("order_keys", {"blocked": _FLAG}, {"idx_blocked": "blocked"}),  # by a buried job
    Table("batch_counts", {"skipped": "BIGINT NOT NULL DEFAULT 0"}),
    # The attempts that were ended from outside, and may still be running.
    Table(
        "stopping_jobs",
        {
            "job_id": _ID,
            "claim_token": _ID,
            "queue": "VARCHAR(64) NOT NULL",
            "concurrency_group": "VARCHAR(191)",
            "cost_units": "INT UNSIGNED NOT NULL",
            "order_hash": "BIGINT UNSIGNED",
            "payload_hash": "VARCHAR(64)",
            "more_keys": _MORE_KEYS,
            "batch_id": "BIGINT UNSIGNED",
            "held_until": "DATETIME(6)",  # NULL until the app's transaction that ended it has been relayed
        },
        primary_key="job_id, claim_token",
    ),
    # The jobs that wait for the open transaction of an earlier attempt.
    Table(
        "transaction_waits",
        {"job_id": _ID, "connection_id": _ID, "since": "DATETIME NOT NULL", "seen_at": "DATETIME NOT NULL"},
        primary_key="job_id",
    ),
    Table(
        "leaders",
        {"role": _NAME, "worker": "VARCHAR(64) NOT NULL", "lease_until": "DATETIME(6) NOT NULL"},
        primary_key="role",
    ),
    # When each sweep is next due, and where it goes on. Also when an app's schedules were last registered.
    Table(
        "sweeps", {"name": _NAME, "due_at": "DATETIME(6) NOT NULL", "position": "TEXT"}, primary_key="name"
    ),
    Table(
        "workers",
        {
            "server": "VARCHAR(320)",  # the one that took its last heartbeat
            "connections": "INT UNSIGNED",  # those that its pod has to that server
        },
    ),
    Table("minute_sums", dict.fromkeys(("runs", "run_ms"), _COUNT)),
    Table(
        "handler_sums",
        {
            "minutes": "TINYINT UNSIGNED NOT NULL",
            "start": "DATETIME NOT NULL",
            "handler": "VARCHAR(255) NOT NULL",
        }
        | dict.fromkeys(("completed", "failed", "buried", "waits", "wait_ms", "runs", "run_ms"), _COUNT)
        | {"longest_wait_ms": _COUNT},
        {"idx_handler": "handler, minutes, start"},
        primary_key="minutes, start, handler",
    ),
    Table("flow_runs", indexes={"idx_status": "status"}),
    Table("timetable", {"is_overtaken": _FLAG}, {"idx_registered": "registered_at"}),
    Table(
        "stored_schedules",
        {
            "name": "VARCHAR(255) NOT NULL",
            "handler": "VARCHAR(255) NOT NULL",
            "queue": "VARCHAR(64) NOT NULL",
            "times": "CHAR(32) CHARACTER SET ascii NOT NULL",  # a digest, to tell whether they have changed
            "content": "MEDIUMTEXT NOT NULL",  # JSON, in ASCII
            "next_at": "DATETIME(6) NOT NULL",
            "paused": _FLAG,
            "last_at": "DATETIME(6)",
            "last_job": "BIGINT UNSIGNED",
            "asked_at": "DATETIME(6)",  # for a run, by a process that could not make its job
            "tick_at": "DATETIME(6)"
            " AS (COALESCE(asked_at, IF(paused, TIMESTAMP '9999-01-01 00:00:00', next_at))) STORED",
        },
        {"idx_next": "tick_at", "idx_handler": "handler, tick_at"},
        primary_key="name",
    ),
    Table(
        "limit_overrides",
        {
            "concurrency_group": "VARCHAR(191) NOT NULL",
            "concurrency": "SMALLINT UNSIGNED",
            "rate_starts": "INT UNSIGNED",
            "rate_seconds": "DOUBLE",
            "set_by": "VARCHAR(255) NOT NULL",
            "set_at": "DATETIME(6) NOT NULL",
        },
        {"idx_set": "set_at"},
        primary_key="concurrency_group",
    ),
    # The lanes that their group's rate has refused a job. The rate's gate guards its rows.
    Table(
        "rate_holds",
        {
            "gate": "VARCHAR(255) NOT NULL",
            "handler": "VARCHAR(255) NOT NULL",
            "concurrency_group": "VARCHAR(191) NOT NULL",
            "source": "VARCHAR(32) CHARACTER SET ascii NOT NULL",
            "rate_starts": "INT UNSIGNED NOT NULL",
            "rate_seconds": "DOUBLE NOT NULL",
            "refused_at": "DATETIME(6) NOT NULL",
            "held_until": "DATETIME(6) NOT NULL",
        },
        {"idx_group": "concurrency_group, handler", "idx_until": "held_until"},
        primary_key="gate, handler",
    ),
    Table(
        "stored_values",
        {"name": _KEY, "value": _VALUE, "finality": "TINYINT NOT NULL", "expires_at": "DATETIME(6)"},
        {"idx_expires": "expires_at"},
        primary_key="name",
    ),
    Table(
        "gatherings",
        {
            "name": _KEY,
            "size": "INT UNSIGNED",
            **dict.fromkeys(("added", "arrived", "failed"), "INT UNSIGNED NOT NULL DEFAULT 0"),
            "layout": "LONGTEXT",
            "job_id": "BIGINT UNSIGNED",  # the one that followed its last part
            "expires_at": "DATETIME(6)",
        },
        {"idx_expires": "expires_at"},
        primary_key="name",
    ),
    Table(
        "gathered_parts",
        {
            "gathering": _KEY,
            "name": _KEY,
            "position": "BIGINT",
            "value": _VALUE,
            "has_failed": _FLAG,
            "added_at": "DATETIME(6) NOT NULL",
        },
        primary_key="gathering, name",
    ),
    # Each pool writes over its own, in a ring for each of its workers.
    Table(
        "start_notes",
        {
            "worker": "VARCHAR(64) NOT NULL",
            "number": "INT UNSIGNED NOT NULL",
            "started_token": "BIGINT UNSIGNED",
            "ended": "MEDIUMTEXT",  # the result of the attempt before, as JSON in ASCII
        },
        primary_key="worker, number",
    ),
    # A job that has a follow-up and one of these tags is cancelled when it is claimed.
    Table(
        "cancelled_tags",
        {"tag": "VARBINARY(764) NOT NULL", "expires_at": "DATETIME NOT NULL"},
        {"idx_expires": "expires_at"},
        primary_key="tag",
    ),
)
