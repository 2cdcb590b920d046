"""What a failure on a canary costs its job, and how the operator reads of it."""

import pytest

from queuety import Bury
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
    assert read(database, "0123456")[0] == ("job", False, "KeyError", "")


def test_arguments_that_the_new_release_cannot_take_are_left_for_the_old(canary, sql):
    canary.job(lambda renamed: None, name="job")
    job_id = sql.insert(handler="job", payload='{"name": 1}', max_attempts=3)
    canary.worker().flush("default")
    assert sql.state(job_id) == ("pending", 0)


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
