"""Tables that PHP Queuety works on too."""

import json
import os
from pathlib import Path

import pytest
from pymysql.constants import CLIENT

from queuety.db import migrations
from queuety.db.database import Database
from queuety.scaling.backlog import BacklogReader
from tests.harness.site import Site

DUMP = Path(os.environ.get("WORDPRESS_SITE_SQL", Path(__file__).parents[3] / "shared/wordpress-site.sql"))

JOBS = r"""
    from dataclasses import dataclass

    @app.job
    def send_email(to: str, subject: str):
        note("ran", subject=subject)

    @app.job
    def rebuild_index(**arguments):
        note("ran", arguments=arguments)

    @app.job
    def sync_order(url: str, total: float, tags: list[str]):
        note("ran", url=url)

    @app.job
    def call_provider(n: int):
        note("ran")

    @app.job(name=r"App\Jobs\ResizeImage")
    @dataclass
    class ResizeImage:
        attachment_id: int
        sizes: list[str]

        def handle(self):
            note("ran")
"""


def batch(sql, size):
    return sql.insert("batches", total_jobs=size, pending_jobs=size, failed_job_ids="[]", options="[]")


def counters(sql):
    (row,) = sql.rows("SELECT * FROM queuety_batches")
    return (
        row["pending_jobs"],
        row["failed_jobs"],
        json.loads(row["failed_job_ids"]),
        bool(row["finished_at"]),
    )


@pytest.mark.skipif(not DUMP.exists(), reason="no dump of a WordPress site; name one in WORDPRESS_SITE_SQL")
def test_a_database_that_php_wrote(tmp_path, empty_schema):
    sql, site = empty_schema, Site(tmp_path, empty_schema.url)
    with (
        sql.connect(client_flag=CLIENT.MULTI_STATEMENTS, autocommit=True) as loader,
        loader.cursor() as cursor,
    ):
        cursor.execute(DUMP.read_text())
    site.define(JOBS)

    def untouched():
        jobs = sql.rows("SELECT * FROM wp_queuety_jobs WHERE id IN (1, 2, 11, 14, 15, 16)")
        return (
            jobs,
            sql.rows("SELECT * FROM wp_queuety_workflows"),
            sql.rows("SELECT * FROM wp_queuety_schedules"),
        )

    assert "time zone is not UTC" in site.run("migrate", table_prefix="wp_queuety_").stderr
    before = untouched()
    site.run("flush", "--queue=python,newsletter", table_prefix="wp_queuety_")

    order = [note["id"] for note in site.notes("ran")]
    assert sorted(order) == [3, 4, 5, 6, 7, 8, 9, 10, 12, 13]
    assert sql.column("SELECT id FROM wp_queuety_jobs WHERE status = 'completed' ORDER BY id") == [
        1,
        *sorted(order),
    ]
    assert order[0] == 4
    assert order.index(9) > order.index(8)
    assert site.notes(id=3)[0]["subject"] == "Café ☕ / 😀"
    assert site.notes(id=5)[0]["arguments"] == {}
    assert sql.value("SELECT pending_jobs = 0 AND finished_at IS NOT NULL FROM wp_queuety_batches")
    assert untouched() == before


def test_class_names_chains_reserved_keys_and_pauses(site, sql):
    site.define(JOBS)
    image = {"handler": r"App\Jobs\ResizeImage", "queue": "python"}
    payload = json.dumps({"attachment_id": "7", "sizes": [], "extra": 1, "__chain_catch": r"App\Oops"})
    first = sql.insert(**image, payload=payload)
    second = sql.insert(
        handler="rebuild_index", queue="python", payload=payload, depends_on=first, priority=3
    )
    sql.insert("queue_states", queue="held", paused=1)
    left = [
        sql.insert(**image | {"queue": "held"}, payload=payload),
        sql.insert(**image, payload=payload, workflow_id=1, step_index=0),
        sql.insert(handler="__queuety_run_workflow", queue="python"),
        sql.insert(handler="only_php_knows", queue="python"),
    ]
    before = list(map(sql.job, left))

    site.run("flush", "--queue=python,held")

    assert [note["id"] for note in site.notes("ran")] == [first, second]
    assert "__chain_catch" not in site.notes(id=second)[0]["arguments"]
    assert list(map(sql.job, left)) == before


def test_a_batch_counts_each_job_once_whatever_its_fate(app, sql):
    broken = {"yes"}
    app.job(lambda fails="": 1 / (fails not in broken), name="job", backoff=[0])
    batch_id = batch(sql, 3)
    sql.insert(handler="job", batch_id=batch_id)
    buried = sql.insert(handler="job", batch_id=batch_id, payload='{"fails": "yes"}')
    sql.insert(handler="job", batch_id=batch_id, available_at="2100-01-01")

    app.worker().flush()
    assert counters(sql) == (1, 1, [buried], False)
    broken.clear()
    sql.rows("UPDATE queuety_jobs SET status = 'pending' WHERE id = %s", buried)
    app.worker().flush()
    assert counters(sql) == (1, 1, [buried], False)
    sql.make_due()
    app.worker().flush()
    assert counters(sql) == (0, 1, [buried], True)


def test_a_batch_that_many_workers_share_ends_at_exactly_zero(site, sql):
    site.dispatch_many("task", [{}] * 500)
    sql.rows("UPDATE queuety_jobs SET batch_id = %s", batch(sql, 501))
    pool = site.pool(3)
    site.await_notes("end", 500)
    pool.stop()
    assert counters(sql) == (1, 0, [], False)


def test_a_cancelled_batch_is_left_as_it_is(app, sql):
    app.job(lambda: None, name="job")
    sql.insert(handler="job", batch_id=batch(sql, 2))
    sql.rows("UPDATE queuety_batches SET cancelled_at = NOW(), finished_at = NOW()")
    assert (app.worker().flush(), counters(sql)) == (1, (2, 0, [], True))


def test_a_server_that_is_not_on_utc_gets_a_warning_only_where_php_shares_it(app, sql, caplog):
    app.worker().flush()
    assert "not UTC" not in caplog.text
    sql.rows("CREATE TABLE queuety_schedules (id INT PRIMARY KEY)")
    app.worker().flush()
    assert "the database server's time zone is not UTC" in caplog.text


def test_phps_workers_are_wanted_only_for_steps_that_they_would_claim(sql):
    sql.rows("CREATE TABLE queuety_workflows (id INT PRIMARY KEY, status VARCHAR(30))")
    for number, status in enumerate(["running", "paused", "failed", "cancelled", "waiting_for_signal"], 1):
        sql.insert("workflows", id=number, status=status)
        sql.insert(handler="step", workflow_id=number)
    (lane,) = sql.database.run(BacklogReader(["default"], php_workers=True).read).lanes
    assert lane.ready == 2


def test_a_site_whose_tables_have_another_collation(tmp_path, empty_schema):
    sql, site = empty_schema, Site(tmp_path, empty_schema.url)
    migrations.migrate(Database(sql.address, "model_"), take_over=False)
    for table in ("jobs", "logs", "locks", "queue_states", "webhooks", "batches"):
        sql.rows(f"CREATE TABLE queuety_{table} LIKE model_{table}")
        sql.rows(
            f"ALTER TABLE queuety_{table} CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_520_ci"
        )
    site.run("migrate")
    site.dispatch("task")
    assert "default" in site.run("status").stdout
    assert site.run("flush").stdout == "Ran 1 job.\n"
