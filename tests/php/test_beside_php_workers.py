"""A site that adds Python workers sees its PHP jobs behave as before."""

import json

import pytest

from queuety.models import Catalog, Handler, Limits
from queuety.pool import sql as abandoned
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.sql import catalogs


def stale(sql, handler, **columns):
    """As a PHP worker leaves it when it dies."""
    return sql.insert(handler=handler, status="processing", attempts=1, reserved_at="2020-01-01", **columns)


def publish(database, handler):
    catalog = Catalog({handler: Handler(handler, Limits(), ())})
    database.run(lambda db: catalogs.publish(db, "template", "pool", catalog))


def test_workers_recover_only_the_handlers_of_python_apps(app, sql, database, cli, monkeypatch):
    monkeypatch.setattr(abandoned, "PAGE", 2)
    app.job(lambda: None, name="ours")
    app.job(lambda: None, name="once", max_attempts=1)
    publish(database, "another_apps")
    phps = [stale(sql, r"App\Jobs\Charge", queue="php") for _ in range(3)]
    before = list(map(sql.job, phps))
    ours = [stale(sql, handler, queue="php") for handler in ("OURS", "another_apps", "once")]

    app.worker().flush()

    assert list(map(sql.job, phps)) == before
    assert [sql.state(job_id)[0] for job_id in ours] == ["pending", "pending", "buried"]
    assert "Recovered 3 jobs" in cli("recover")


def test_only_a_pool_that_would_recover_a_stale_job_is_woken_for_it(sql, database):
    def due(**options):
        return database.run(BacklogReader(["default"], **options).read).chores_due

    publish(database, "ours")
    stale(sql, "phps")
    assert (due(), due(php_workers=True)) == (False, True)
    stale(sql, "ours")
    assert due()


@pytest.mark.parametrize(
    ("declared", "columns", "runs"),
    [
        (1, {}, 1),
        (5, {}, 5),
        (1, {"max_attempts": 2}, 2),
        (1, {"checked": 1}, 3),
        (1, {"payload": '{"__queuety_runtime": {"max_attempts": 3}}'}, 3),
    ],
)
def test_the_default_on_a_row_of_phps_gives_way_to_the_jobs_attempts(app, sql, declared, columns, runs):
    app.job(lambda: 1 / 0, name="job", max_attempts=declared, backoff=[0])
    job_id = sql.insert(handler="job", **columns)
    assert (app.worker().flush(), sql.state(job_id)) == (runs, ("buried", runs))


@pytest.mark.parametrize("declared", [1, 2])
def test_such_a_row_is_not_batched_on_its_last_attempt(site, sql, declared):
    site.define(f"app.job(lambda: None, name='job', max_attempts={declared})")
    sql.profile("job")
    site.dispatch_many("job", [{}] * 30)
    sql.rows("UPDATE queuety_jobs SET attempts = %s", declared - 1)
    site.run("flush")
    assert sql.count("status = 'completed' AND NOT claim_batched") == 30


def test_any_python_worker_releases_a_php_job_that_python_dispatched_after_another(app, sql):
    first = app.dispatch("phps", queue="php")
    second = app.dispatch("phps", queue="php", after=first)
    sql.rows("UPDATE queuety_jobs SET status = 'completed' WHERE id = %s", first)
    assert sql.due_in(second) > 0
    assert app.worker().flush("python") == 0
    assert sql.due_in(second) <= 0


@pytest.mark.parametrize(
    ("value", "refused", "cure"),
    [
        (False, str, str | bool),
        (42, str, str | int),
        (None, str, str | None),
        ("", bool, bool | str),
        ("", int, int | str),
        (["a", "b"], dict[int, str], dict[int, str] | list[str]),
        ({"0": "a", "2": "c"}, list[str], list[str] | dict[int, str]),
    ],
)
def test_each_loose_value_that_the_manual_lists_is_buried_and_has_its_cure(app, sql, value, refused, cure):
    ids = []
    for name, annotation in (("refused", refused), ("cured", cure)):

        def job(value):
            pass

        job.__annotations__ = {"value": annotation}
        app.job(job, name=name)
        ids.append(sql.insert(handler=name, payload=json.dumps({"value": value})))
    app.worker().flush()
    assert list(map(sql.state, ids)) == [("buried", 1), ("completed", 1)]
    assert "`value`" in sql.job(ids[0])["error_message"]
