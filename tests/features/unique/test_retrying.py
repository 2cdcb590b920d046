"""A retry never gives a unique job a duplicate."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from queuety import QueuetyError
from queuety.db import paging
from queuety.features.encryption.rotation import reencrypt
from queuety.features.unique.sql import keys
from queuety.jobs import changes
from support.waiting import throughout
from tests.features.encryption.conftest import KEY, NEW

PENDING = "status = 'pending'"


@pytest.fixture
def job(app):
    return app.job(lambda n=0: None, name="job", aliases=["former"], unique=True)


@pytest.fixture
def cancelled(app, database):
    def cancelled(job_id):
        assert app.jobs.cancel(job_id)
        paging.sweep_all(database, keys.of_ended_jobs)
        return job_id

    return cancelled


@pytest.fixture(params=["alone", "in a transaction"])
def retry(request, app, caller):
    def in_a_transaction(job_id):
        transaction = caller()
        was_retried = app.jobs.retry(job_id, connection=transaction)
        transaction.commit()
        return was_retried

    return app.jobs.retry if request.param == "alone" else in_a_transaction


def test_it_is_unique_again_under_all_of_its_names(job, cancelled, retry, make_app):
    assert retry(first := cancelled(job.dispatch(1)))
    assert job.dispatch(1) == make_app().dispatch("former", {"n": 1}, unique=True) == first


def test_it_is_left_alone_until_its_duplicate_has_ended(app, job, cancelled, retry, flush):
    first, second = cancelled(job.dispatch()), job.dispatch()
    assert not retry(first)
    with pytest.raises(QueuetyError, match=f"its duplicate, job {second}, runs in its place"):
        app.jobs.bulk("retry", [first]).apply()
    assert job.dispatch() == second
    assert flush() == 1
    assert retry(first)
    assert job.dispatch() == first


def test_an_expired_job_is_not_revived_beside_its_duplicate(job, sql, retry):
    first = job.options(expires=60).dispatch()
    sql.rows("UPDATE queuety_jobs SET expires_at = '2020-01-01'")
    assert job.dispatch() != first
    assert not retry(first)


def test_only_the_oldest_duplicate_is_retried_with_its_dependants(app, job, cancelled, sql):
    first, other, second = cancelled(job.dispatch()), cancelled(job.dispatch(1)), job.dispatch()
    app.dispatch("next", after=second)
    cancelled(second)
    assert app.jobs.bulk("retry", status="cancelled").apply() == 2
    assert sql.column(f"SELECT id FROM queuety_jobs WHERE {PENDING} ORDER BY id") == [first, other]


@pytest.mark.parametrize("tie", ["order_key", "after"])
def test_a_duplicate_that_waits_for_it_is_no_obstacle(app, job, retry, flush, tie):
    ordered = job.options(order_key="key") if tie == "order_key" else job
    app.jobs.bulk("bury", [first := ordered.dispatch()]).apply()
    second = (ordered if tie == "order_key" else job.options(after=first)).dispatch()
    assert retry(first)
    assert job.dispatch() == second
    assert flush() == 2


@pytest.mark.parametrize("verb", ["cancel", "delete"])
@pytest.mark.parametrize("tie", ["order_key", "after"])
def test_it_stays_unique_when_the_duplicate_that_waited_for_it_is_gone(app, job, retry, database, tie, verb):
    ordered = job.options(order_key="key") if tie == "order_key" else job
    app.jobs.bulk("bury", [first := ordered.dispatch()]).apply()
    second = (ordered if tie == "order_key" else job.options(after=first)).dispatch()
    assert retry(first)
    assert app.jobs.bulk(verb, [second]).apply() == 1
    paging.sweep_all(database, keys.of_ended_jobs)
    assert job.dispatch() == first


def test_a_long_retry_runs_a_key_once_though_its_first_job_has_ended(app, job, flush, database, monkeypatch):
    for _ in range(2):
        app.jobs.bulk("cancel", [job.dispatch(n) for n in range(3)]).apply()
    pages, flushed = changes._pages, []

    def with_work_between(ids):
        for page in pages(ids):
            yield page
            flushed.append(flush())
            paging.sweep_all(database, keys.of_ended_jobs)

    monkeypatch.setattr(changes, "_PAGE", 3)
    retry = app.jobs.bulk("retry", status="cancelled")
    monkeypatch.setattr(changes, "_pages", with_work_between)
    assert retry.count == retry.apply() == sum(flushed) == 3


@pytest.mark.parametrize("page", [1, 200])
def test_a_duplicate_that_blocks_the_same_order_key_is_retried_too(app, job, flush, monkeypatch, page):
    monkeypatch.setattr(changes, "_PAGE", page)
    ordered = job.options(order_key="key")
    for _ in range(2):
        app.jobs.bulk("bury", [ordered.dispatch()]).apply()
    ordered.dispatch(1)
    retry = app.jobs.bulk("retry", status="buried")
    assert (retry.count, retry.apply(), flush()) == (2, 2, 3)


def test_the_key_of_a_retried_job_is_swept_after_a_day(app, job, cancelled, sql, database):
    app.jobs.retry(first := cancelled(job.dispatch()))
    cancelled(first)
    sql.rows("UPDATE queuety_unique_keys SET retried_at = retried_at - INTERVAL 1 DAY")
    assert sql.rows("SELECT * FROM queuety_unique_keys")
    paging.sweep_all(database, keys.of_ended_jobs)
    assert not sql.rows("SELECT * FROM queuety_unique_keys")


def test_retries_and_dispatches_at_once_leave_one_job_for_each_key(app, job, cancelled, retry, sql):
    with ThreadPoolExecutor(3) as pool:
        for n in range(15):
            ended = [cancelled(job.dispatch(n)) for _ in range(2)]
            for call in [*(pool.submit(retry, each) for each in ended), pool.submit(job.dispatch, n)]:
                call.result()
    assert sql.count(PENDING) == 15


def test_a_retry_that_is_rolled_back_takes_no_key(app, job, cancelled, caller):
    first, transaction = cancelled(job.dispatch()), caller()
    assert app.jobs.retry(first, connection=transaction)
    assert job.options(connection=transaction).dispatch() == first
    transaction.rollback()
    assert job.dispatch() != first


def test_a_duplicate_whose_cancel_is_rolled_back_still_counts(app, job, cancelled, retry, caller, sql):
    first, second, transaction = cancelled(job.dispatch()), job.dispatch(), caller()
    app.jobs.cancel(second, connection=transaction)
    with ThreadPoolExecutor(1) as pool:
        retrying = pool.submit(retry, first)
        throughout(0.3, lambda: sql.count(PENDING) == 1)
        transaction.rollback()
        assert not retrying.result()


def test_it_is_unique_again_after_a_rotation(app, make_app, cancelled, database):
    def dispatch(key):
        return make_app(encryption_keys=[key]).dispatch("job", unique=True, encrypted=True)

    first = cancelled(dispatch(KEY))
    reencrypt(database, make_app(encryption_keys=[NEW, KEY])._registry.keyring)
    assert app.jobs.retry(first)
    assert dispatch(NEW) == first


@pytest.mark.parametrize("dispatched_with", [[KEY], [NEW, KEY]])
@pytest.mark.parametrize("is_encrypted", [False, True], ids=["plain", "encrypted"])
def test_plain_and_encrypted_jobs_are_duplicates(make_app, cancelled, is_encrypted, dispatched_with):
    def dispatch(encrypted):
        app = make_app(encryption_keys=dispatched_with if encrypted else [])
        return app.dispatch("job", unique=True, encrypted=encrypted)

    jobs = make_app(encryption_keys=[NEW, KEY]).jobs
    first, second = cancelled(dispatch(is_encrypted)), dispatch(not is_encrypted)
    assert not jobs.retry(first)
    cancelled(second)
    assert jobs.retry(first)
    assert dispatch(True) == first


def test_jobs_of_php_with_the_same_payload_are_no_duplicates(app, sql):
    for handler in "ab":
        sql.insert(handler=handler, status="buried", payload_hash=hashlib.sha256(b"{}").hexdigest())
    assert app.jobs.bulk("retry", status="buried").apply() == 2
