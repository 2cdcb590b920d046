import asyncio

import pytest

from queuety import NotFound, PayloadError, QueuetyError, UsageError, current_job, testing
from queuety.features.batches.sql import batches


def test_members_keep_their_options_and_results_come_in_the_order_of_adding(app, new_batch, double, flush):
    app.on_dispatch(lambda metadata: metadata.update(trace="t", own="hook's"))
    parent, batch = double.dispatch(100), new_batch()
    batch.add(double, {"n": 1}, tags=["a"], after=parent, metadata={"own": "member's"})
    assert batch.add_many(double, ({"n": n} for n in (2, 3)), order_key="k", priority="high") == 2
    batch.add(app.job(lambda: 7, name="stores_nothing"))
    batch_id = batch.dispatch()

    (tagged,) = app.jobs.list(tag="a")
    assert (tagged.batch_id, tagged.after, tagged.metadata) == (
        batch_id,
        parent,
        {"trace": "t", "own": "member's"},
    )
    assert (app.batches.get(batch_id).name, app.batches.get(batch_id).total) == ("import é😀", 4)
    flush()
    assert app.batches.results(batch_id) == [2, 4, 6, None]
    assert app.jobs.get(app.batches.get(batch_id).success_job).metadata["trace"] == "t"


def test_what_is_refused_loses_nothing_that_was_added(app, new_batch, double, flush):
    batch = new_batch()
    batch.add(double, {"n": 1})
    with pytest.raises(PayloadError, match=r"payload 3: .* none of them was added"):
        batch.add_many(double, [{"n": 2}, {"n": 3}, {"n": object()}])
    with pytest.raises(PayloadError, match="past the limit"):
        batch.add("other", {"text": "x" * 2**20})
    with pytest.raises(UsageError, match="pass unique=False"):
        batch.add(double, unique=True)
    with pytest.raises(UsageError, match="give connection= to its dispatch"):
        batch.add(double, connection=object())
    batch.add(double, {"n": 4})
    batch_id = batch.dispatch()
    for again in (batch.dispatch, lambda: batch.add(double)):
        with pytest.raises(UsageError, match=rf"use app.batches.add\({batch_id}"):
            again()
    flush()
    assert app.batches.results(batch_id) == [2, 8]


def test_a_callback_must_take_the_id(app, double):
    with pytest.raises(UsageError, match="on_finish must be a job that needs only `batch_id`"):
        app.batch("b", on_finish=double)


def test_a_batch_is_stored_whole_or_not_at_all(app, new_batch, double, dispatch, caller, sql):
    dispatch(3, connection := caller())
    connection.rollback()
    batch = new_batch()
    batch.add(double)
    batch.add(double, after=10**9)
    with pytest.raises(UsageError, match="no job"):
        batch.dispatch()
    assert (sql.count(), app.batches.list()) == (0, [])


@pytest.mark.parametrize("in_a_transaction", [False, True])
def test_an_empty_batch_finishes_at_once(app, dispatch, caller, sql, in_a_transaction):
    connection = caller()
    batch_id = dispatch(0, connection if in_a_transaction else None)
    connection.commit()
    assert app.batches.get(batch_id).status == "completed"
    assert sql.column("SELECT handler FROM queuety_jobs ORDER BY id") == ["success", "finish"]


def test_members_add_members_also_from_async_code(app, new_batch, flush, called):
    @app.job
    async def crawl(depth: int) -> None:
        if depth == 2:
            app.batches.add_many(current_job().batch_id, crawl, [{"depth": 1}] * 3)
        elif depth:
            await app.batches.aadd(current_job().batch_id, crawl, {"depth": 0})

    batch = new_batch()
    batch.add(crawl, {"depth": 2})
    asyncio.run(batch.adispatch())
    flush(concurrency=4)
    assert sorted(called) == [("finish", 0, 7, 0, 0), ("success", 0, 7, 0, 0)]


def test_nothing_is_added_to_a_batch_that_has_ended_or_is_none(app, dispatch, double, sql):
    finished, cancelled = dispatch(0), dispatch(1)
    app.batches.cancel(cancelled)
    before = sql.count()
    for batch_id, kind, cause in (
        (finished, QueuetyError, "has finished, so nothing was added"),
        (cancelled, QueuetyError, "has been cancelled"),
        (99, NotFound, "no batch 99"),
        (None, UsageError, "set only in a batch's member"),
    ):
        with pytest.raises(kind, match=cause):
            app.batches.add(batch_id, double)
    assert sql.count() == before


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_an_open_addition_keeps_the_batch_open_and_holds_up_no_worker(
    app, dispatch, double, caller, flush, called, ending
):
    batch_id = dispatch(3)
    app.batches.add(batch_id, double, connection=(connection := caller()))
    assert flush() == 3
    assert app.batches.get(batch_id).status == "running"
    getattr(connection, ending)()
    flush()
    assert ("finish", 0, 4 if ending == "commit" else 3, 0, 0) in called


def test_a_test_captures_batches_and_runs_a_member(app, new_batch, double):
    grow = app.job(lambda: app.batches.add(current_job().batch_id, double, {"n": 2}), name="grow")
    with testing.capture(app) as captured:
        batch = new_batch()
        batch.add(double, {"n": 1})
        batch_id = batch.dispatch()
        testing.run(app, grow, batch_id=batch_id)
    assert [each.name for each in captured.batches] == ["import é😀"]
    assert [(each.payload, each.batch_id) for each in captured.jobs] == [({"n": n}, batch_id) for n in (1, 2)]


def test_callers_who_add_wait_neither_for_each_other_nor_for_a_retry_or_a_cancel(
    app, dispatch, double, caller, flush, broken, sql, monkeypatch
):
    broken.add(0)
    batch_id, callers = dispatch(1, order_key="k"), [caller() for _ in range(66)]
    for connection in callers:
        connection.query("SET innodb_lock_wait_timeout = 1")
        app.batches.add(batch_id, double, {"n": 1}, connection=connection)
    flush()
    assert (app.batches.retry(batch_id), app.batches.cancel(batch_id)) == (1, 1)

    for connection in callers:
        connection.commit()
    monkeypatch.setattr(batches.secrets, "randbelow", lambda most: 0)
    flush()
    found = app.batches.get(batch_id)
    assert (found.status, found.total, found.cancelled) == ("cancelled", 67, 67)
    assert not sql.rows("SELECT 1 FROM queuety_batch_counts WHERE shard >= 64")


def test_a_refused_addition_leaves_no_lock_and_a_rolled_back_batch_can_be_dispatched_again(
    app, new_batch, double, caller
):
    with pytest.raises(NotFound):
        app.batches.add(99, double, connection=caller())
    (batch := new_batch()).add(double)
    batch.dispatch(connection=(connection := caller()))
    connection.rollback()
    assert app.batches.get(batch.dispatch()).total == 1
