"""What follows a task happens once or not at all, whatever fails after its body or around it."""

import threading

import pytest
from celery import chord

from queuety import Defer
from queuety.db.paging import sweep_all
from queuety.features.effects.sql import gatherings
from queuety.middleware import ThrottlesExceptions


class Around:
    def __init__(self, handle):
        self.handle = handle


@pytest.fixture
def flaky(celery):
    """It fails until `is_mended` is set."""

    @celery.task(name="flaky", is_mended=False)
    def flaky():
        return 1 if flaky.is_mended else {}["x"]

    return flaky


def test_no_half_of_a_group_is_sent(celery, work, app):
    keys = {}
    keyed = celery.task(name="keyed", queuety={"order_key": lambda n: keys[n]})(lambda n: n)
    result = (celery.add.s(1) | chord([celery.add.s(10), keyed.s()], celery.total.s()))()
    work(celery)
    assert (result.state, celery.ran) == ("FAILURE", [("add", 1, 0)])
    keys[1] = "key"
    app.jobs.bulk("retry", status="buried").apply()
    work(celery)
    assert (celery.ran.count(("add", 1, 10)), celery.AsyncResult(result.id).get(timeout=0)) == (1, 12)


@pytest.mark.parametrize("hook", ["on_success", "after_return"])
def test_a_hook_that_fails_leaves_the_success_as_it_is(celery, work, sql, hook):
    task = celery.task(name="task", **{hook: lambda *_: 1 / 0})(lambda: 1)
    result = (task.s() | celery.add.s(1))()
    work(celery)
    assert (result.parent.state, result.get(timeout=0), sql.count("status <> 'completed'")) == (
        "SUCCESS",
        2,
        0,
    )


def test_a_middleware_that_fails_a_success_sends_no_next_step(celery, work, app):
    errors = [ValueError()]

    def audit(job, call_next):
        call_next(job)
        if errors:
            raise errors.pop()

    task = celery.task(name="task", queuety={"middleware": [Around(audit)]})(lambda: 1)
    result = (task.s() | celery.add.s(1))()
    work(celery)
    assert (result.state, celery.ran) == ("FAILURE", [])
    app.jobs.bulk("retry", status="buried").apply()
    work(celery)
    assert celery.ran == [("add", 1, 1)]


def test_a_middleware_sees_the_tasks_own_error_and_may_put_it_off(celery, work, pass_time):
    def patient(job, call_next):
        try:
            return call_next(job)
        except KeyError:
            raise Defer(5) from None

    known = {}
    task = celery.task(name="task", queuety={"middleware": [Around(patient)]})(lambda: known["x"])
    result = task.delay()
    work(celery)
    assert result.state == "PENDING"
    known["x"] = 1
    pass_time(6)
    work(celery)
    assert result.get(timeout=0) == 1


def test_a_retry_counts_as_an_error_and_outlasts_a_middleware_that_swallows_it(celery, work):
    def swallow(job, call_next):
        try:
            return call_next(job)
        except KeyError:
            return None

    @celery.task(bind=True, queuety={"middleware": [ThrottlesExceptions(2, 60)]})
    def throttled(self):
        celery.ran.append(self.request.retries)
        raise self.retry(exc=KeyError(), countdown=0)

    @celery.task(bind=True, queuety={"middleware": [Around(swallow)]})
    def swallowed(self):
        return self.request.retries or self.retry(exc=KeyError(), countdown=0)

    results = throttled.delay(), swallowed.delay()
    work(celery)
    assert (celery.ran, [each.state for each in results]) == ([0, 1], ["RETRY", "SUCCESS"])


def test_a_member_that_is_mended_while_its_chord_is_being_failed_completes_it(celery, work, app, flaky):
    @celery.task(name="mend")
    def mend(_request, _error, _traceback):
        flaky.is_mended = True
        app.jobs.bulk("retry", handler="flaky").apply()
        (other := threading.Thread(target=work, args=[celery])).start()
        other.join()

    result = chord([flaky.s(), celery.add.s(5)], celery.total.s().on_error(mend.s()))()
    work(celery)
    assert (result.get(timeout=0), celery.ran.count(("total", [1, 5]))) == (6, 1)


def test_a_member_that_is_mended_before_the_join_runs_sends_the_body_once(celery, work, app, flaky):
    app.queues.pause(handler="celery.chord_join")
    result = chord([flaky.s(), celery.add.s(5)], celery.total.s())()
    work(celery)
    flaky.is_mended = True
    app.jobs.bulk("retry", handler="flaky").apply()
    work(celery)
    app.queues.resume(handler="celery.chord_join")
    work(celery)
    assert (result.get(timeout=0), celery.ran.count(("total", [1, 5]))) == (6, 1)


def test_a_failed_chord_can_be_mended_after_its_results_have_expired(celery, work, app, flaky, sql, database):
    result = chord([flaky.s(), celery.add.s(5)], celery.total.s())()
    work(celery)
    sql.rows("UPDATE queuety_gatherings SET expires_at = expires_at - INTERVAL 30 DAY")
    sweep_all(database, gatherings.expired)
    flaky.is_mended = True
    app.jobs.bulk("retry", handler="flaky").apply()
    work(celery)
    assert result.get(timeout=0) == 6
