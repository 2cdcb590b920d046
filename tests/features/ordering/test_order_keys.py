from datetime import UTC, datetime, timedelta

import pytest

from queuety import QueuetyError, UsageError
from queuety.features.ordering import sql as order_keys
from support.waiting import eventually, throughout
from tests.harness.status import concerns


@pytest.fixture
def event(note):
    return note.options(order_key="customer é😀")


def is_tidy(sql):
    return not any(sql.rows(f"SELECT 1 FROM queuety_{table}") for table in ("order_keys", "order_waiters"))


def test_the_jobs_of_a_key_run_in_dispatch_order_across_handlers_queues_and_priorities(app, event, ran, sql):
    other = app.job(lambda text: ran.append(text), name="other", order_key="customer é😀", queue="other")
    event.dispatch("1")
    other.options(priority="urgent").dispatch("2")
    app.dispatch_many(event, [{"text": "3"}, {"text": "4"}], priority="high")
    app.worker(concurrency=4).flush("other,default")
    assert ran == ["1", "2", "3", "4"]
    assert is_tidy(sql)


def test_a_retry_keeps_its_place_and_a_burial_may_let_the_next_go(app, event, note, flush, ran, sql):
    first = event.options(max_attempts=2, order_on_burial="continue").dispatch("1", fail=True)
    second, third = event.dispatch("2"), event.dispatch("3")
    note.options(order_key="customer É😀").dispatch("another key")
    flush()
    assert ran == ["1", "another key"]
    assert app.jobs.explain(third) == (
        "It waits for the turn of its order key customer é😀, behind 1 waiting job;"
        f" job {first} has the turn, and is pending."
    )
    with pytest.raises(QueuetyError, match="waits for another job with its order key"):
        app.jobs.bulk("retry", [second])
    app.jobs.retry(second)
    app.jobs.retry(first)
    flush()
    assert ran == ["1", "another key", "1", "2", "3"]


def test_a_delayed_job_holds_up_those_behind_it(event, flush, ran, slots):
    event.dispatch("1")
    event.options(delay=3600).dispatch("2")
    event.dispatch("3")
    flush()
    assert (ran, slots()) == (["1"], 0)


ENDINGS = {
    "cancelled": lambda app, sql, ids: app.jobs.bulk("cancel", ids).apply(),
    "deleted": lambda app, sql, ids: app.jobs.bulk("delete", ids).apply(),
    "buried": lambda app, sql, ids: app.jobs.bulk("bury", ids).apply(),
    "expired": lambda app, sql, ids: (
        sql.rows("UPDATE queuety_jobs SET expires_at = '2020-01-01' WHERE id IN %s", ids),
        sql.rows("UPDATE queuety_expiries SET due_at = '2020-01-01' WHERE job_id IN %s", ids),
    ),
    "deleted by another program": lambda app, sql, ids: sql.rows(
        "DELETE FROM queuety_jobs WHERE id IN %s", ids
    ),
    "completed by another program": lambda app, sql, ids: sql.rows(
        "UPDATE queuety_jobs SET status = 'completed' WHERE id IN %s", ids
    ),
}


def test_no_ending_leaves_a_key_stuck(app, note, flush, ran, sql, slots, monkeypatch):
    monkeypatch.setattr(order_keys, "PAGE", 2)
    for name, end in ENDINGS.items():
        ran.clear()
        ids = [
            note.options(order_key=name, expires=3600, order_on_burial="continue").dispatch(str(n))
            for n in range(8)
        ]
        end(app, sql, (*ids[:5], ids[6]))
        assert slots() == 1, name
        flush()
        assert ran == ["5", "7"], name
        assert is_tidy(sql), name


def test_a_buried_job_that_is_retried_waits_for_the_turn_and_then_goes_first(app, event, flush, ran):
    buried = event.options(max_attempts=1, order_on_burial="continue").dispatch("1", fail=True)
    delayed, _ = event.options(delay=3600).dispatch("2"), event.dispatch("3")
    flush()
    app.jobs.retry(buried)
    flush()
    assert ran == ["1"]
    app.jobs.retry(delayed)
    flush()
    assert ran == ["1", "2", "1", "3"]


def test_of_two_open_transactions_neither_waits_and_the_first_to_commit_may_go_first(
    event, flush, ran, caller
):
    slow, quick = caller(), caller()
    event.options(connection=slow).dispatch("slow 1")
    event.options(connection=quick).dispatch("quick 1")
    event.options(connection=slow).dispatch("slow 2")
    event.options(connection=quick).dispatch("quick 2")
    event.options(connection=(undone := caller())).dispatch("rolled back")
    quick.commit()
    flush()
    assert ran == ["quick 1", "quick 2"]
    undone.rollback()
    slow.commit()
    flush()
    assert ran[2:] == ["slow 1", "slow 2"]


def test_committed_jobs_that_wait_go_in_the_order_of_their_dispatch_calls(event, flush, ran, caller):
    first, second = caller(), caller()
    event.options(connection=first).dispatch("1")
    event.options(connection=second).dispatch("2")
    second.commit()
    first.commit()
    flush()
    assert ran == ["1", "2"]


def test_a_flush_runs_what_its_jobs_dispatch_in_their_own_transactions(app, event, flush, ran, caller):
    @app.job
    def parent() -> None:
        event.options(connection=(connection := caller())).dispatch("child")
        connection.commit()

    parent.dispatch()
    flush()
    assert ran == ["child"]


def test_the_operator_asks_for_one_slot_for_each_key(app, note, slots, caller):
    app.dispatch_many(note, [{}] * 2000, order_key="own")
    assert slots() == 1
    connection = caller()
    for key, options in {
        "own": {},
        "new": {},
        "later": {"delay": 60},
        "elsewhere": {"queue": "other"},
    }.items():
        app.dispatch_many(note, [{}] * 3, order_key=key, connection=connection, **options)
    connection.commit()
    assert slots() == 2


def test_the_operator_asks_for_no_slot_for_an_expired_job_with_none_behind_it(event, slots):
    event.options(expires=datetime.now(UTC) - timedelta(seconds=1)).dispatch()
    assert slots() == 0


def test_an_open_replacement_of_the_next_job_holds_up_no_settlement(event, flush, ran, caller):
    edit = event.options(unique="k", debounce=0)
    event.dispatch("1")
    edit.dispatch("old")
    edit.options(connection=(connection := caller())).dispatch("new")
    flush()
    assert ran == ["1"]
    connection.commit()
    flush()
    assert ran == ["1", "new"]


def test_pools_keep_the_order_through_a_death_and_a_cancellation(site, sql, caller):
    site.define("""
        @app.job
        def stubborn():
            with noted(tag="stubborn"):
                try:
                    wait_for("never")
                except queuety.JobCancelled:
                    note("told")
                    wait_for("stop")
    """)
    doomed = site.pool(1, worker_lease=2)
    connection = caller()
    site.dispatch("task", {"until": "go", "tag": "first"}, order_key="k", connection=connection)
    stubborn = site.dispatch("stubborn", order_key="k", connection=connection)
    site.dispatch_many("task", [{"tag": n} for n in range(30)], order_key="k", connection=connection)
    connection.commit()
    site.await_notes("start")
    site.pool(2, "--concurrency=4", worker_lease=2)
    doomed.kill()
    site.release()
    site.await_notes("start", tag="stubborn")
    site.producer.jobs.cancel(stubborn)
    site.await_notes("told")
    throughout(0.6, lambda: not site.notes("start", tag=0))
    site.release("stop")
    eventually(lambda: is_tidy(sql), timeout=6)  # sooner than the key is given up for
    assert [note["tag"] for note in site.notes("start")] == ["first", "first", "stubborn", *range(30)]


@pytest.mark.parametrize("joined", [False, True], ids=["alone", "joined"])
@pytest.mark.parametrize("verb", ["retry", "cancel", "delete"])
def test_a_key_waits_in_plain_sight_for_its_buried_job(app, note, ran, flush, slots, caller, verb, joined):
    ordered = note.options(order_key="order:7", max_attempts=1)
    created, paid = ordered.dispatch("created", fail=True), ordered.dispatch("paid")
    assert (flush(), slots()) == (1, 0)
    ordered.dispatch("shipped")
    assert flush() == 0
    assert f"job {created} has the turn, and is buried" in app.jobs.explain(paid)
    assert f"queuety cancel {created}" in app.jobs.explain(created)
    assert any(f"blocked by a buried job, such as job {created}" in each for each in concerns(app))

    connection = caller() if joined else None
    assert app.jobs.bulk(verb, [created], connection=connection).apply() == 1
    if connection:
        connection.commit()
    flush()
    assert ran == (["created"] * 2 if verb == "retry" else ["created", "paid", "shipped"])
    assert app.queues.list()[0].blocking == [created] * (verb == "retry")


def test_a_waiting_job_that_is_buried_by_hand_keeps_its_place(app, note, ran, flush):
    _, paid, _ = (note.options(order_key=7).dispatch(text) for text in ("created", "paid", "shipped"))
    app.jobs.bulk("bury", [paid]).apply()
    assert (flush(), app.queues.list()[0].blocking) == (1, [paid])
    app.jobs.retry(paid)
    assert (flush(), ran) == (2, ["created", "paid", "shipped"])


@pytest.mark.parametrize("knows_the_job", [True, False])
def test_with_order_on_burial_continue_the_key_goes_on(app, make_app, flush, knows_the_job):
    app.job(lambda n: 1 / n, name="job", max_attempts=1, order_on_burial="continue")
    producer = app if knows_the_job else make_app()
    buried, _ = (producer.dispatch("job", {"n": n}, order_key="key") for n in (0, 1))
    assert (flush(), app.jobs.cancel(buried), app.jobs.bulk("cancel", handler="job").count) == (2, False, 0)
    with pytest.raises(UsageError, match='"wait" or "continue"'):
        app.dispatch("job", {"n": 1}, order_on_burial="skip")
