"""With any setting that a host may choose we work, or say which setting is in the way."""

import json
from contextlib import ExitStack, closing

import pymysql
import pytest

from queuety import DatabaseError, DatabaseUnavailable, Queuety
from queuety.db import migrations
from queuety.middleware import RateLimited, WithoutOverlapping
from tests.cli.test_status import run_on
from tests.jobs import test_claims

TEXT = 'it\'s \\ "100%" \0 ☕🙂'
MB = 1024 * 1024

HOSTS = {
    "stock": {},
    "strict": {
        "sql_mode": "ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH,ONLY_FULL_GROUP_BY",
        "sql_require_primary_key": 1,
        "sql_safe_updates": 1,
        "sql_select_limit": 1,
        "max_join_size": 10,
        "innodb_snapshot_isolation": 1,
        "transaction_isolation": "SERIALIZABLE",
        "tx_isolation": "SERIALIZABLE",
        "max_allowed_packet": MB,
        "time_zone": "-11:00",
    },
    "old": {
        "sql_mode": "",
        "character_set_server": "latin1",
        "character_set_database": "latin1",
        "default_storage_engine": "MyISAM",
        "innodb_default_row_format": "compact",
        "explicit_defaults_for_timestamp": 0,
        "sql_auto_is_null": 1,
        "autocommit": 0,
        "completion_type": "RELEASE",
        "wait_timeout": 1,
        "div_precision_increment": 0,
        "group_concat_max_len": 4,
        "auto_increment_increment": 3,  # as on each node of a cluster
        "auto_increment_offset": 2,
    },
}


@pytest.mark.parametrize("host", HOSTS)
def test_every_feature_works(empty_schema, set_global, host):
    sql = empty_schema
    sql.rows("ALTER DATABASE CHARACTER SET latin1")  # and this connection keeps the stock settings
    set_global(**HOSTS[host])
    run_on(sql.url, "migrate")
    app, seen, failures = Queuety(database_url=sql.url), [], []

    @app.job(middleware=[RateLimited(100, 60), WithoutOverlapping(key="☕")])
    def limited(text: str):
        seen.append(text)

    @app.job(concurrency_group="☕", concurrency_limit=2)
    def grouped(n: int):
        seen.append(n)

    @app.job(max_attempts=1, failed=failures.append)
    def failing():
        raise ValueError("☕🙂")

    split = app.step(lambda state: {"items": [1, 2, 3]}, name="split")
    double = app.step(lambda state: state["item"] * 2, name="double")
    app.schedule(app.job(lambda: seen.append("scheduled"), name="tick"), every=3600)
    with closing(app._database):
        first = limited.options(unique=True).dispatch(text=TEXT)
        assert limited.options(unique=True).dispatch(text=TEXT) == first
        grouped.options(after=first).dispatch(n=9)
        app.dispatch_many(grouped, [{"n": n} for n in range(3)])
        buried, delayed = failing.dispatch(), grouped.options(delay=600).dispatch(n=-1)
        run_id = app.workflow("flow").then(split).for_each("items", double, into="doubled").dispatch()
        app.worker().flush()
        sql.rows("UPDATE queuety_timetable SET next_at = UTC_TIMESTAMP()")
        app.worker(concurrency=4).flush()
        assert app.workflows.get(run_id).state["doubled"] == [2, 4, 6]
    assert sorted(seen, key=str) == [0, 1, 2, 9, TEXT, "scheduled"]
    assert (len(failures), sql.job(buried)["error_message"]) == (1, "☕🙂")
    assert 500 < sql.due_in(delayed) <= 600
    (queue,) = json.loads(run_on(sql.url, "status", "--format=json"))["queues"]
    assert (queue["ready"], queue["delayed"], queue["buried"]) == (0, 1, 1)
    for command in ("list", "log", "metrics", "top", "recover", "retry-buried", "schedule list"):
        assert run_on(sql.url, *command.split())
    assert sql.state(buried)[0] == "pending"
    sql.rows("UPDATE queuety_jobs SET completed_at = '2020-01-01' WHERE status = 'completed'")
    run_on(sql.url, "purge")
    assert sql.count() == 2


def test_snapshot_isolation_makes_no_worker_wait_for_an_open_dispatch(app, sql, database, set_global):
    set_global(innodb_snapshot_isolation=1)
    test_claims.test_locking_most_of_a_table_waits_for_no_open_dispatch(app, sql, database)


def test_a_result_over_max_allowed_packet_buries_its_job_and_the_next_runs(app, sql, set_global):
    set_global(max_allowed_packet=4 * MB)
    # Within the limit until its quotes are escaped.
    step = app.step(lambda state: {"rows": ["a"] * (3_500_000 // 4)}, name="large")
    run_id = app.workflow("flow").then(step).dispatch()
    after = app.job(lambda: None, name="next").dispatch()
    app.worker().flush()
    assert sql.state(after) == ("completed", 1)
    (error,) = sql.column("SELECT error_message FROM queuety_jobs WHERE status = 'buried'")
    assert "raise max_allowed_packet" in error
    assert app.workflows.get(run_id).status == "failed"


def test_a_payload_over_max_allowed_packet_is_refused_and_is_no_outage(app, sql, set_global):
    set_global(max_allowed_packet=MB // 4)
    with pytest.raises(DatabaseError, match="raise max_allowed_packet") as refusal:
        app.dispatch("a", {"text": "🙂" * 70_000})
    assert not isinstance(refusal.value, DatabaseUnavailable)
    assert sql.count() == 0


def test_used_up_connections_name_their_limit(sql, set_global):
    sql.rows(f"CREATE USER '{sql.name}'@'127.0.0.1' WITH MAX_USER_CONNECTIONS 1")
    sql.rows(f"GRANT ALL ON {sql.name}.* TO '{sql.name}'@'127.0.0.1'")
    app = Queuety(database_url=f"mysql://{sql.name}@{sql.address}")
    with sql.connect(user=sql.name, password=""), pytest.raises(DatabaseUnavailable, match="max_user_conn"):
        app.dispatch("a")
    set_global(max_connections=10)
    with ExitStack() as others:
        with pytest.raises(pymysql.MySQLError, match="Too many"):
            [others.enter_context(sql.connect()) for _ in range(12)]
        with pytest.raises(DatabaseUnavailable, match="no connection left; raise max_connections"):
            app.dispatch("a")


def test_a_table_of_another_engine_is_named_at_start(app, sql):
    sql.rows("ALTER TABLE queuety_witness ENGINE=MyISAM")
    with pytest.raises(DatabaseError, match="run `ALTER TABLE queuety_witness ENGINE=InnoDB`"):
        app.worker().flush()
    sql.rows("ALTER TABLE queuety_witness ENGINE=InnoDB")
    migrations.require(sql.database)


def test_a_burial_fits_even_where_its_hook_could_not_take_the_payload(sql, set_global):
    set_global(max_allowed_packet=MB)
    app, seen = Queuety(database_url=sql.url), []
    job = app.job(
        lambda text: 1 / 0, name="job", max_attempts=1, failed=lambda error, text: seen.append(text)
    )
    job_id = job.dispatch('"' * 150_000)
    with closing(app._database):
        app.worker().flush()
    assert (sql.state(job_id), seen) == (("buried", 1), ['"' * 150_000])
