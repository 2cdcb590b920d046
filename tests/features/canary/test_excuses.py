"""What a failure on a canary costs its job, and how the operator reads of it."""

import pytest

from queuety import Bury, current_job
from queuety.middleware import ThrottlesExceptions
from queuety.scaling.sql import attempts
from support.waiting import eventually

KEY = "abcdef0"


@pytest.fixture
def canary(make_app):
    return make_app(canary=KEY)


def read(database, key=KEY):
    found, _ = database.run(lambda db: attempts.following(db, 0, ["default"], key))
    return [(each.handler, each.on_canary, each.error_class, each.error) for each in found]


def test_even_its_last_attempt_is_given_back_and_its_failed_hook_is_not_called(canary, app, sql, database):
    buried = []
    job = canary.job(
        lambda: {}["key"], name="job", max_attempts=2, backoff=[0], failed=lambda *a, **_: buried.append(a)
    )
    app.job(lambda: None, name="job")
    job_id = job.dispatch()
    sql.rows("UPDATE queuety_jobs SET attempts = 1")
    for _ in range(3):
        assert canary.worker().flush("default") == 1  # and not again at once
        assert sql.state(job_id) == ("pending", 1)
        sql.make_due()
    app.worker().flush("default")
    assert (sql.state(job_id), buried) == (("completed", 2), [])
    assert read(database) == [("job", True, "KeyError", "'key'")] * 3 + [("job", False, None, "")]
    assert read(database, "0123456") == [("job", False, None, "")]  # another canary is no old pod


def test_arguments_that_the_new_release_cannot_take_are_left_for_the_old(canary, sql):
    canary.job(lambda renamed: None, name="job")
    job_id = sql.insert(handler="job", payload='{"name": 1}', max_attempts=3)
    canary.worker().flush("default")
    assert sql.state(job_id) == ("pending", 0)


def test_values_that_the_new_release_cannot_store_bury_no_job(canary, sql):
    canary.job(lambda: object(), name="result", store_result=True).dispatch()
    canary.job(lambda: current_job().once("step", object), name="once").dispatch()
    canary.workflow("flow").then(canary.step(lambda state: "text", name="step")).dispatch()
    canary.worker().flush("default")
    assert [sql.state(each) for each in (1, 2, 3)] == [("pending", 0)] * 3


def test_its_failures_throttle_no_old_pod(canary, app):
    options = {"name": "job", "middleware": [ThrottlesExceptions(1, 10)]}
    canary.job(lambda: 1 / 0, **options).dispatch()
    canary.worker().flush("default")
    app.job(lambda: None, **options).dispatch()
    assert app.worker().flush("default") == 1


def test_an_operator_that_was_away_reads_from_before_the_canarys_first_attempt(canary, sql, database):
    for _ in range(2):
        sql.insert("logs", handler="job", event="completed")
    canary.job(lambda: 1 / 0, name="job").dispatch()
    canary.worker().flush("default")
    sql.rows("UPDATE queuety_logs SET created_at = CONCAT('2020-01-01 ', ELT(id, '09:00', '10:00', '10:04'))")
    assert database.run(lambda db: attempts.place_before(db, 300, KEY)) == 1


def test_a_job_that_may_not_run_again_is_buried_as_anywhere(canary, sql):
    def refuses():
        raise Bury("no")

    ids = canary.job(refuses).dispatch(), canary.job(lambda: 1 / 0, name="once", max_attempts=1).dispatch()
    canary.worker().flush("default")
    assert [sql.state(each) for each in ids] == [("buried", 1)] * 2


def test_a_crash_is_excused_and_a_success_is_marked(site, sql, database):
    site.pool(1, canary=KEY)
    crashing, plain = site.dispatch("task", {"crash": True}), site.dispatch("task")
    eventually(
        lambda: {("task", True, None), ("task", True, "WorkerCrashed")} <= {e[:3] for e in read(database)}
    )
    eventually(lambda: sql.state(crashing) == ("pending", 0))
    assert sql.state(plain) == ("completed", 1)
