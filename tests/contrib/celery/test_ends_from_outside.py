"""Revoking, and what people do to a task's job."""

import pytest
from celery import chord, signals
from celery.canvas import StampingVisitor
from celery.exceptions import TaskRevokedError, WorkerLostError


def test_a_revoked_task_never_starts_also_if_it_is_published_later(celery, work, listen, app):
    revoked, add = listen(signals.task_revoked), celery.add
    waiting, last = add.apply_async([1], countdown=3600), (add.s(2) | add.s(10) | add.s(100))()
    celery.control.revoke([waiting.id, last.parent.id])
    assert (waiting.state, app.jobs.list(tag=waiting.id)[0].status) == ("REVOKED", "cancelled")
    work(celery)
    with pytest.raises(TaskRevokedError):
        celery.AsyncResult(last.id).get(timeout=0)
    assert (celery.ran, len(revoked)) == ([("add", 2, 0)], 2)


def test_revoking_leaves_a_result_alone_and_stops_the_retry_of_a_running_task(celery, work):
    @celery.task(bind=True)
    def again(self):
        self.AsyncResult(self.request.id).revoke()
        celery.ran.append(self.AsyncResult(self.request.id).state)
        raise self.retry(countdown=86400)

    done, running = celery.add.delay(1), again.delay()
    work(celery)
    done.revoke()
    assert (done.get(timeout=0), running.state, celery.ran[1:]) == (1, "REVOKED", ["PENDING"])


def test_tasks_are_revoked_by_their_stamps(celery, work):
    class Nothing(StampingVisitor):
        def on_signature(self, sig, **_):
            return {}

    results = [celery.add.s(n).stamp(Nothing(), tenant=n).delay() for n in (1, 2)]
    celery.control.revoke_by_stamped_headers({"tenant": [2]})
    work(celery)
    assert [each.state for each in results] == ["SUCCESS", "REVOKED"]


@pytest.mark.parametrize("in_a_transaction", [False, True])
@pytest.mark.parametrize(
    ("verbs", "error"),
    [
        (["cancel"], TaskRevokedError),
        (["delete"], TaskRevokedError),
        (["cancel", "delete"], TaskRevokedError),
        (["bury"], WorkerLostError),
    ],
)
def test_a_task_that_a_person_ends_lets_its_chord_go(
    celery, work, app, caller, verbs, error, in_a_transaction, sql
):
    member = celery.add.s(1).set(countdown=3600)
    result = chord([member, celery.add.s(2)], celery.total.s().on_error(celery.errback.s()))()
    (job,), connection = app.jobs.list(tag=result.parent[0].id), caller() if in_a_transaction else None
    for verb in verbs:
        app.jobs.bulk(verb, ids=[job.id], connection=connection).apply()
    if connection:
        connection.commit()
    work(celery)
    with pytest.raises(error):
        result.get(timeout=0)
    assert (celery.ran[-1], sql.count("handler = 'celery.ended'")) == (("errback", "ChordError"), 1)


def test_a_task_that_is_retried_before_its_follow_up_runs_is_not_failed(celery, work, app):
    result = celery.add.apply_async([1], link_error=celery.errback.s())
    (job,) = app.jobs.list()
    app.jobs.bulk("bury", ids=[job.id]).apply()
    app.jobs.retry(job.id)
    work(celery)
    assert (result.get(timeout=0), celery.ran) == (1, [("add", 1, 0)])


def test_a_chord_whose_join_is_cancelled_fails(celery, work, app):
    app.queues.pause(handler="celery.chord_join")
    result = chord([celery.add.s(1)], celery.total.s())()
    work(celery)
    app.jobs.bulk("cancel", handler="celery.chord_join").apply()
    work(celery)
    assert result.state == "FAILURE"


def test_purging_deletes_the_tasks_that_are_due_and_no_job(celery, work, app, sql):
    due, later = celery.add.delay(1), celery.add.apply_async([2], countdown=60)
    job = app.dispatch("a.job", queue="celery")
    with celery.connection_or_acquire() as connection:
        assert connection.default_channel.queue_declare("celery", passive=True).message_count == 2
    assert celery.control.purge() == 1
    work(celery)
    assert (due.state, later.state, sql.state(job), celery.ran) == ("REVOKED", "PENDING", ("pending", 0), [])


@pytest.mark.parametrize("verb", ["cancel", "delete"])
def test_emptying_a_queue_twice_leaves_the_follow_ups(celery, work, app, verb):
    result = (celery.add.s(1) | celery.add.s(2))()
    for _ in range(2):
        app.jobs.bulk(verb, queue="celery", status="pending").apply()
    work(celery)
    assert result.state == "REVOKED"


def test_a_task_that_is_cancelled_in_a_queue_that_nobody_serves_gets_its_state(celery, work, app):
    own, foreign = (celery.signature(name, [1]).apply_async(queue="misspelt") for name in ("add", "foreign"))
    app.jobs.bulk("cancel", queue="misspelt").apply()
    work(celery)
    assert (own.state, foreign.state) == ("REVOKED", "PENDING")


def test_a_task_that_expires_is_no_failure(celery, work, app):
    result = celery.add.apply_async([1], expires=-1)
    work(celery)
    (job,) = app.jobs.list()
    assert (result.state, job.status) == ("REVOKED", "cancelled")
