"""A job that is ended from outside keeps its limits and its order until it has really stopped."""

import threading

import pytest

from queuety import current_job
from queuety.db import paging
from queuety.features.unique.sql import keys
from queuety.jobs.settlement import settle
from queuety.jobs.sql import stopping
from queuety.middleware import UniqueJob, WithoutOverlapping
from queuety.models import Outcome, Result
from support.waiting import eventually, throughout
from tests.features.encryption.conftest import KEY
from tests.jobs.test_claims import claim

HOLDS = {
    "limit": {"concurrency_limit": 1},
    "budget": {"concurrency_group": "café", "cost_units": 2},
    "lock": {"middleware": [UniqueJob(when_blocked="defer")]},
    "own lock": {"middleware": lambda: [WithoutOverlapping("key", when_blocked="defer")]},
    "order key": {"order_key": "key", "order_on_burial": "continue"},
}


class Slow:
    """A job whose first run goes on until it is let go, however it is told to stop."""

    def __init__(self, app, **options):
        self.runs, self.may_end, self._app = [], threading.Event(), app
        self.job = app.job(self._run, name="slow", **options)

    def _run(self):
        self.runs.append(current_job().id)
        while len(self.runs) == 1 and not self.may_end.is_set():
            try:
                while not self.may_end.wait(0.01):
                    pass
            except BaseException:
                self.was_told = True

    def __enter__(self):
        self.was_told, self._worker = False, self._app.worker(concurrency=3)
        self._thread = threading.Thread(target=self._worker.run)
        self._thread.start()
        eventually(lambda: self.runs)
        return self

    def __exit__(self, *_):
        self.may_end.set()
        self._worker.stop()
        self._thread.join()

    def holds_the_next_back_until_it_ends(self):
        eventually(lambda: self.was_told)
        throughout(0.3, lambda: len(self.runs) == 1)
        self.may_end.set()
        eventually(lambda: len(self.runs) == 2, 5)


@pytest.fixture
def app(make_app):
    return make_app(worker_sleep=0.05, resource_group_cost_budgets={"Cafe": 3}, resource_admission=False)


@pytest.mark.parametrize(
    ("hold", "verb", "joined"),
    [
        *((hold, "cancel", False) for hold in HOLDS),
        ("limit", "bury", False),
        ("lock", "bury", True),
        ("limit", "cancel", True),
        ("order key", "cancel", True),
    ],
)
def test_the_next_job_waits_for_the_clean_up(app, sql, caller, hold, verb, joined):
    slow = Slow(app, **HOLDS[hold])
    first, connection = slow.job.dispatch(), caller() if joined else None
    with slow:
        slow.job.dispatch()
        assert app.jobs.bulk(verb, [first], connection=connection).apply() == 1
        if connection:
            connection.commit()
        assert "has yet to stop" in app.jobs.explain(first)
        app.jobs.delete(first)
        slow.holds_the_next_back_until_it_ends()
    assert sql.rows("SELECT * FROM queuety_stopping_jobs") == []


@pytest.mark.parametrize("verb", ["cancel", "bury"])
def test_a_retry_starts_as_soon_as_the_earlier_run_has_stopped(app, verb):
    slow = Slow(app)
    first = slow.job.dispatch()
    with slow:
        app.jobs.bulk(verb, [first]).apply()
        assert app.jobs.retry(first)
        slow.holds_the_next_back_until_it_ends()
    assert app.jobs.get(first).attempts == 1


def test_a_batch_calls_back_once_its_cancelled_member_has_stopped(app):
    slow = Slow(app)
    batch = app.batch("one", on_finish=app.job(lambda batch_id: slow.runs.append("back"), name="back"))
    batch.add(slow.job)
    batch_id = batch.dispatch()
    with slow:
        assert app.batches.cancel(batch_id) == 1
        slow.holds_the_next_back_until_it_ends()
    assert app.batches.get(batch_id).status == "cancelled"


def test_the_hold_lasts_while_its_pool_renews_it(app, sql, monkeypatch):
    monkeypatch.setattr(stopping, "FIRST_SECONDS", 2)
    slow = Slow(app, concurrency_limit=1)
    first = slow.job.dispatch()
    with slow:
        slow.job.dispatch()
        app.jobs.cancel(first)
        eventually(
            lambda: sql.value(
                "SELECT held_until > UTC_TIMESTAMP() + INTERVAL 9 SECOND FROM queuety_stopping_jobs"
            )
        )
        slow.holds_the_next_back_until_it_ends()


def test_the_hold_of_a_job_whose_pool_is_gone_lapses(app, sql, flush):
    job = app.job(lambda: None, name="job", concurrency_limit=1)
    gone, _ = job.dispatch(), job.dispatch()
    sql.rows(
        "UPDATE queuety_jobs SET status = 'processing', reserved_at = UTC_TIMESTAMP() WHERE id = %s", gone
    )
    app.jobs.cancel(gone)
    assert flush() == 0
    sql.rows("UPDATE queuety_stopping_jobs SET held_until = held_until - INTERVAL 8 SECOND")
    assert flush() == 1


def test_a_new_job_with_its_unique_key_waits_too(app):
    slow = Slow(app, unique="key")
    first = slow.job.dispatch()
    with slow:
        app.jobs.cancel(first)
        assert slow.job.dispatch() != first
        slow.holds_the_next_back_until_it_ends()


@pytest.mark.parametrize("options", [{"unique": True}, {"unique": "key", "debounce": 0}])
@pytest.mark.parametrize("change", ["encrypts", "decrypts", "renames", "names back"])
def test_a_new_job_waits_though_another_release_dispatched_it(make_app, database, change, options):
    settings = {"worker_sleep": 0.05, "resource_admission": False, "encryption_keys": [KEY]}
    app, old = make_app(**settings), make_app(**settings)
    slow = Slow(app, aliases=["former"], **options)
    if "name" in change:
        other = old.job(lambda: None, name="former", **options)
    else:
        other = slow.job.options(encrypted=True)
    earlier, later = (slow.job, other) if change in ("encrypts", "names back") else (other, slow.job)
    first = earlier.dispatch()
    with slow:
        app.jobs.cancel(first)
        paging.sweep_all(database, keys.of_ended_jobs)
        app.queues.pause("default")  # a job that is held back is claimed for a moment at each look
        app.jobs.delete(later.dispatch())
        app.queues.resume("default")
        assert later.dispatch() != first
        slow.holds_the_next_back_until_it_ends()


def test_a_new_job_waits_though_neither_has_the_first_key_of_the_other(make_app):
    settings = {"worker_sleep": 0.05, "resource_admission": False, "encryption_keys": [KEY]}
    app = make_app(**settings)
    slow = Slow(app, aliases=["former"], unique=True)
    first = slow.job.options(encrypted=True).dispatch()
    with slow:
        app.jobs.cancel(first)
        assert make_app(**settings).dispatch("former", unique=True) != first
        slow.holds_the_next_back_until_it_ends()


def test_a_unique_job_with_another_key_does_not_wait(app):
    slow = Slow(app, unique="key")
    first = slow.job.dispatch()
    with slow:
        app.jobs.cancel(first)
        slow.job.options(unique="another").dispatch()
        eventually(lambda: len(slow.runs) == 2)


def test_its_replacement_is_not_skipped_for_its_lock(app):
    slow = Slow(app, middleware=[UniqueJob()])
    first = slow.job.dispatch()
    with slow:
        app.jobs.cancel(first)
        slow.job.dispatch()
        slow.holds_the_next_back_until_it_ends()


def test_only_a_job_that_nothing_counts_on_is_skipped_for_a_lock(app, sql):
    slow, ran = Slow(app, middleware=[UniqueJob("key")]), []
    locked = app.job(lambda batch_id: ran.append(batch_id), name="locked", middleware=[UniqueJob("key")])
    other = app.job(lambda: None, name="other")
    slow.job.dispatch()
    with slow:
        parent = locked.options(delay=100).dispatch(-1)
        other.options(after=parent).dispatch()
        app.jobs.retry(parent)
        locked.options(order_key="key").dispatch(-2)
        locked.options(unique="key", debounce=0).dispatch(-3)
        batch = app.batch("b", on_success=locked)
        batch.add(other)
        batch_id, loose = batch.dispatch(), locked.dispatch(0)
        eventually(lambda: sql.state(loose)[0] == "completed")
        eventually(lambda: len(sql.rows("SELECT * FROM queuety_lock_waiters")) == 4)
        slow.may_end.set()
        eventually(lambda: sorted(ran) == [-3, -2, -1, batch_id])


def test_a_stopped_run_ends_its_hold_though_its_retry_is_settled_beside_it(app, sql, database):
    job_id = app.dispatch("a")
    (earlier,) = database.transact(lambda db: claim(db, 100))
    assert app.jobs.cancel(job_id) and app.jobs.retry(job_id)
    (later,) = database.transact(lambda db: claim(db, 200))
    results = [
        Result(job_id, earlier.token, Outcome.CANCELLED),
        Result(job_id, later.token, Outcome.DEFERRED),
    ]
    assert sql.value("SELECT COUNT(*) FROM queuety_stopping_jobs") == 1
    database.transact(lambda db: settle(db, results))
    assert sql.value("SELECT COUNT(*) FROM queuety_stopping_jobs") == 0
