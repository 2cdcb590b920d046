import uuid

import pytest

from queuety import Defer, current_job


@pytest.fixture
def keys():
    return []


@pytest.fixture
def job(app, keys):
    @app.job(backoff=[0], max_attempts=2)
    def job(fails: bool = False):
        keys.append(current_job().idempotency_key)
        if fails:
            raise RuntimeError

    return job


def test_it_is_the_same_in_every_attempt_and_after_a_retry(app, job, keys, sql, flush):
    for job_id in job.dispatch(True), sql.insert(handler="job", payload='{"fails": true}'):
        flush()
        app.jobs.retry(job_id)
        flush()
    assert (len(keys) >= 8, len(set(map(uuid.UUID, keys)))) == (True, 2)


def test_no_other_job_has_it_even_with_the_same_id_and_time(app, job, keys, sql, flush):
    for _ in range(2):
        app.dispatch_many(job, [{}] * 2)
        sql.rows("UPDATE queuety_jobs SET created_at = '2020-01-01'")
        assert sql.column("SELECT id FROM queuety_jobs ORDER BY id") == [1, 2]
        flush()
        sql.rows("TRUNCATE queuety_jobs")
    assert len(set(keys)) == 4


def test_a_debounced_job_that_gets_a_new_payload_gets_a_new_key(app, keys, flush, pass_time):
    @app.job(unique="k", debounce=1)
    def job(fails: bool):
        keys.append(current_job().idempotency_key)
        assert not fails

    ids = set()
    for fails in True, False:
        ids.add(job.dispatch(fails))
        pass_time(1)
        flush()
    assert (len(ids), len(set(keys))) == (1, 2)


def test_failed_gets_the_jobs_key_also_in_another_process(app, keys, flush):
    def note(error=None):
        keys.append(current_job().idempotency_key)
        assert error

    job_id = app.job(lambda: note(), name="job", failed=note).dispatch()
    flush()
    app.jobs.bulk("bury", [job_id]).apply()
    flush()
    assert (len(keys), len(set(keys))) == (2, 1)


def test_a_deferred_step_keeps_its_key_through_the_failure_of_its_run(app, keys, flush, pass_time):
    def charge(state):
        keys.append(current_job().idempotency_key)
        if len(keys) == 1:
            raise Defer(60)

    sibling = app.step(lambda state: {"n": 1 / (len(keys) - 1)}, name="sibling", max_attempts=1)
    run = app.workflow("w").parallel(app.step(charge), sibling).dispatch()
    flush()
    assert app.workflows.get(run).status == "failed"
    pass_time(60)
    app.workflows.retry(run)
    flush()
    assert (len(keys), len(set(keys))) == (2, 1)
