"""A task's life, on a worker in this process."""

import pickle
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from celery import Task, chain, chord, signals
from celery.exceptions import (
    Ignore,
    MaxRetriesExceededError,
    NotRegistered,
    Reject,
    Retry,
    TaskRevokedError,
    TimeoutError,
    WorkerLostError,
)
from kombu import Exchange, Queue
from kombu.exceptions import ContentDisallowed, OperationalError

from queuety import PayloadError, Queuety, UsageError
from queuety.contrib.celery.priorities import as_on_rabbitmq, as_on_redis
from support.ports import free_port
from support.waiting import eventually


def test_a_message_is_a_job_named_after_its_task_and_its_result_is_stored(celery, work, app):
    result = celery.add.delay(2, y=3)
    (job,) = app.jobs.list(tag=result.id)
    assert (job.handler, job.queue, job.payload, job.max_attempts) == ("add", "celery", {"x": 2, "y": 3}, 1)
    assert result.state == "PENDING"
    with pytest.raises(TimeoutError):
        result.get(timeout=0.01)
    assert work(celery) == 1
    assert (result.get(timeout=0), app.jobs.get(job.id).status) == (5, "completed")
    result.forget()
    assert result.state == "PENDING"


def test_an_error_is_not_retried_and_buries_the_job_which_a_person_may_retry(celery, work, app, listen):
    errors, failures = [ValueError("not yet")], listen(signals.task_failure)

    @celery.task
    def flaky():
        if errors:
            raise errors.pop()
        return 7

    result = chain(flaky.s(), celery.add.s(1)).on_error(celery.errback.s())()
    work(celery)
    with pytest.raises(ValueError, match="not yet"):
        celery.AsyncResult(result.id).get(timeout=0)
    (job,) = app.jobs.list(status="buried")
    assert (job.error_class, len(failures), celery.ran) == ("ValueError", 1, [("errback", "ValueError")])
    app.jobs.retry(job.id)
    work(celery)
    assert celery.AsyncResult(result.id).get(timeout=0) == 8


def test_a_retry_rewrites_its_row_and_uses_no_attempt(celery, work, sql, app, pass_time):
    @celery.task(bind=True, max_retries=None)
    def count(self, n):
        if n < 260:
            raise self.retry(args=[n + 1], countdown=60 * (n == 0), queue="later")
        return self.request.retries

    result = count.delay(0)
    work(celery, "celery,later")
    (job,) = app.jobs.list()
    assert (result.state, job.queue, job.payload, job.attempts) == ("RETRY", "later", {"n": 1}, 0)
    assert 55 < sql.due_in(job.id) <= 60
    pass_time(60)
    work(celery, "later")
    assert (result.get(timeout=0), sql.count(), len(sql.logs(job.id))) == (260, 1, 261)


def test_autoretry_ends_with_the_error_and_a_retry_with_its_limit(celery, work):
    @celery.task(autoretry_for=(KeyError,), max_retries=2, default_retry_delay=0)
    def lookup():
        celery.ran.append("lookup")
        raise KeyError

    @celery.task(bind=True, max_retries=1)
    def again(self):
        raise self.retry(countdown=0)

    results = lookup.delay(), again.delay()
    work(celery)
    assert [type(each.result) for each in results] == [KeyError, MaxRetriesExceededError]
    assert celery.ran == ["lookup"] * 3


@pytest.mark.parametrize(
    ("raised", "state", "error"),
    [
        (Ignore(), "REVOKED", TaskRevokedError),
        (Reject("no", requeue=False), "FAILURE", Reject),
        (Reject("no", requeue=True), "FAILURE", Reject),  # only with acks_late is it requeued
        (Retry(), "FAILURE", Retry),
        (SystemExit(0), "FAILURE", WorkerLostError),
        (KeyboardInterrupt(), "FAILURE", WorkerLostError),
        (MemoryError(), "FAILURE", MemoryError),
    ],
    ids=repr,
)
def test_every_way_to_end_gives_a_final_state_also_to_what_waits(celery, work, raised, state, error):
    @celery.task
    def odd():
        raise raised

    alone = odd.delay()
    body = chord([odd.si() | celery.add.s(), odd.si(), celery.add.si(1)], celery.total.s())()
    work(celery)
    assert (alone.state, type(alone.result)) == (state, error)
    assert (celery.AsyncResult(body.id).state, celery.ran) == ("FAILURE", [("add", 1, 0)])


def test_a_state_that_an_ignored_task_has_stored_stays(celery, work):
    @celery.task(bind=True)
    def own(self, state):
        self.update_state(state=state, meta=4)
        raise Ignore

    custom, body = own.delay("PARKED"), chord([own.s("SUCCESS"), own.s("SUCCESS")], celery.total.s())()
    work(celery)
    assert (custom.state, body.get(timeout=0)) == ("PARKED", 8)


def test_a_rejected_task_with_acks_late_is_delivered_again(celery, work):
    @celery.task(bind=True, acks_late=True)
    def twice(self):
        if not self.request.delivery_info["redelivered"]:
            raise Reject(requeue=True)
        return "again"

    result = twice.delay()
    assert (work(celery), result.get(timeout=0)) == (2, "again")


def test_a_task_class_its_hooks_and_the_signals_run_as_in_celery(celery, work, listen):
    heard = [listen(each) for each in (signals.task_received, signals.task_prerun, signals.task_success)]

    class Watched(Task):
        def __call__(self, *args, **kwargs):
            return ["wrapped", super().__call__(*args, **kwargs)]

        def on_success(self, value, task_id, *_):
            celery.ran.append(self.AsyncResult(task_id).state)  # it finds what is held back
            celery.add.delay(1)

    @celery.task(bind=True, base=Watched, track_started=True)
    def who(self):
        return self.request.id, self.AsyncResult(self.request.id).state, self.request.headers["tenant"]

    result = who.apply_async(headers={"tenant": 7})
    work(celery)
    assert result.get(timeout=0) == ["wrapped", [result.id, "STARTED", 7]]
    assert (celery.ran, list(map(len, heard))) == (["SUCCESS", ("add", 1, 0)], [2, 2, 2])


def test_a_message_sent_in_the_body_is_stored_at_once_and_the_next_step_with_the_completion(
    celery, work, sql
):
    seen = []

    class Looks(Task):
        def after_return(self, *_):
            seen.append(
                (sql.count("handler = 'add'"), sql.value("SELECT COUNT(*) FROM queuety_stored_values"))
            )

    @celery.task(base=Looks)
    def first():
        celery.add.delay(0)
        return 1

    result = (first.s() | celery.add.s(1))()
    work(celery)
    assert (seen, result.get(timeout=0)) == ([(1, 0)], 2)


@pytest.mark.parametrize(
    ("serializer", "compression"), [("json", None), ("json", "gzip"), ("pickle", "bzip2")]
)
def test_bodies_arrive_whole(make_celery, work, serializer, compression):
    celery = make_celery(
        task_serializer=serializer, result_serializer=serializer, accept_content=[serializer]
    )
    value = [datetime.now(UTC), Decimal("1.10"), uuid4(), b"\0\xff", "☃\ud800'\"\\", 2**70, "x" * 2_000_000]

    @celery.task(compression=compression)
    def echo(given):
        return given

    result = echo.delay(value)
    work(celery)
    assert result.get(timeout=0) == value


def test_a_message_or_a_result_that_is_too_large_is_an_error_and_hangs_nobody(celery, work, sql):
    @celery.task
    def large():
        return "x" * 9_000_000

    with pytest.raises(PayloadError, match=r"the message for task add is 9,0.* past the limit of 8,388,608"):
        celery.add.delay("x" * 9_000_000)
    assert sql.count() == 0
    results = large.delay(), (large.s() | celery.add.s(""))(), chord([large.s()], celery.total.s())()
    work(celery)
    for result in results:
        with pytest.raises(Exception, match="past the limit of 8,388,608"):
            celery.AsyncResult(result.id).get(timeout=0)


def test_a_serializer_that_is_not_accepted_never_runs_and_fails_all_that_waits(
    celery, work, app, monkeypatch
):
    pickled = celery.add.s(1).set(serializer="pickle")
    alone, last = pickled.delay(), (pickled.clone() | celery.add.s())()
    body = chord([pickled.clone(), celery.add.s(2)], celery.total.s())()
    monkeypatch.setattr(pickle, "load", pytest.fail)
    work(celery)
    errors = [celery.AsyncResult(each.id).result for each in (alone, last, body)]
    assert list(map(type, errors)) == [ContentDisallowed] * 3
    assert app.jobs.list(tag=alone.id)[0].error_class == "ContentDisallowed"


def test_an_unknown_task_fails_once_no_worker_has_it_and_can_be_retried(make_celery, work, app, listen, sql):
    celery, unknown = make_celery(queuety_unknown_task_wait=0), listen(signals.task_unknown)
    plain_job = app.dispatch("from.another.app", queue="celery")
    result = chord([celery.signature("later", (1,)), celery.add.s(1)], celery.total.s())()
    eventually(lambda: (work(celery), celery.AsyncResult(result.id).ready())[1])
    with pytest.raises(NotRegistered):
        result.get(timeout=0)
    assert (len(unknown), sql.state(plain_job)) == (1, ("pending", 0))
    celery.task(name="later")(lambda n: n)
    app.jobs.retry(app.jobs.list(status="buried")[0].id)
    work(celery)
    assert celery.AsyncResult(result.id).get(timeout=0) == 2


def test_a_task_that_its_publisher_has_waits_for_a_release_that_has_it(make_celery, make_app, work, sql):
    old, new = make_celery(make_app()), make_celery(make_app())
    new.task(name="added")(lambda: 1).delay()
    sql.rows("UPDATE queuety_jobs SET available_at = available_at - INTERVAL 20 SECOND")
    work(old)
    assert sql.count("status = 'pending' AND handler = 'added'") == 1


def test_an_eta_is_kept_and_a_task_that_expires_before_it_is_revoked(celery, work, pass_time, listen, app):
    revoked, now = listen(signals.task_revoked), datetime.now(UTC)
    later = celery.add.apply_async([1], eta=now + timedelta(hours=1))
    expired = (celery.add.s(2).set(expires=now - timedelta(1)) | celery.add.s())()
    never = celery.add.apply_async([3], countdown=600, expires=60)
    work(celery)
    assert (later.state, celery.AsyncResult(expired.id).state, never.state) == (
        "PENDING",
        "REVOKED",
        "PENDING",
    )
    pass_time(3600)
    work(celery)
    assert (later.get(timeout=0), celery.ran, len(revoked)) == (1, [("add", 1, 0)], 2)
    assert never.state == "REVOKED"


@pytest.mark.parametrize(
    ("settings", "order"),
    [
        ({}, [0, None, 3, 6, 9]),
        ({"task_queue_max_priority": 9}, [9, 6, 3, None, 0]),
        ({"queuety_priorities": "RabbitMQ "}, [9, 6, 3, None, 0]),
    ],
)
def test_priorities_go_as_on_the_old_broker_and_the_task_sees_its_own(make_celery, work, settings, order):
    celery = make_celery(**settings)

    @celery.task(bind=True)
    def which(self):
        celery.ran.append(self.request.delivery_info["priority"])

    for priority in (6, None, 9, 0, 3):
        which.apply_async(priority=priority)
    work(celery)
    assert celery.ran == order


def test_priorities_keep_their_order_with_any_steps():
    assert [as_on_redis(n, range(10)) for n in (None, *range(10))] == [3, 3, 3, 2, 2, 1, 1, 0, 0, -1, -1]
    assert [as_on_rabbitmq(n, 255) for n in (None, -1, 0, 1, 100, 255, 300)] == [0, 0, 0, 1, 2, 3, 3]


def test_routes_and_exchanges_lead_to_their_queues_and_no_message_is_dropped(make_celery, app):
    feeds = Exchange("feeds", "topic")
    queues = [Queue("celery"), Queue("images", feeds, "*.image"), Queue("all", feeds, "feed.#")]
    celery = make_celery(task_queues=queues, task_routes={"total": {"queue": "sums"}})
    celery.total.delay([])
    celery.add.apply_async([1], exchange="feeds", routing_key="feed.image")
    assert sorted(job.queue for job in app.jobs.list()) == ["all", "images", "sums"]
    with pytest.raises(UsageError, match="no queue in task_queues is bound to feeds"):
        celery.add.apply_async([1], exchange="feeds", routing_key="other")


def test_events_are_dropped_and_other_messages_are_refused(make_celery, sql):
    celery = make_celery(task_send_sent_event=True)
    celery.add.delay(1)
    with celery.producer_or_acquire() as producer, pytest.raises(UsageError, match="takes only tasks"):
        producer.publish({"plain": 1}, routing_key="celery")
    assert sql.count() == 1


def test_an_outage_is_the_error_that_celery_apps_catch(make_celery):
    away = Queuety(database_url=f"mysql://app:hunter2@127.0.0.1:{free_port()}/shop")
    celery = make_celery(away, task_publish_retry_policy={"max_retries": 1, "interval_start": 0})
    with pytest.raises(OperationalError) as raised:
        celery.add.delay(1)
    assert "hunter2" not in str(raised.value)


def test_ids_are_the_apps_own_whatever_their_case_or_length(celery, work):
    ids = ["import", "Import", "import ", "é" * 500]
    results = [celery.add.apply_async([number], task_id=each) for number, each in enumerate(ids)]
    work(celery)
    assert [each.get(timeout=0) for each in results] == [0, 1, 2, 3]
