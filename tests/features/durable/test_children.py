from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from queuety import JobCancelled, JobFailed, current_job
from queuety.db.paging import sweep_all
from queuety.features.durable import calls, job_events, service, store
from queuety.jobs.relay import Relay
from queuety.operations import Operations


@dataclass
class Invoice:
    user: int
    lines: tuple[str, ...]


@pytest.fixture
def parent(app, double):
    @app.job(store_result=True)
    def parent(ns: list[int], queue: str = "default", lenient: bool = False):
        child = double.options(queue=queue)
        results = current_job().call_many("all", child, [{"n": n} for n in ns], return_exceptions=lenient)
        return [type(each).__name__ if isinstance(each, Exception) else each for each in results]

    return parent


@pytest.fixture
def children(sql):
    return lambda job_id: sql.column("SELECT id FROM queuety_jobs WHERE parent_id = %s ORDER BY id", job_id)


def test_a_child_of_any_kind_gives_its_typed_result_to_any_depth(make_app, books, ran, sql, leftovers):
    app = make_app(transaction=books.transaction())

    @app.job(atomic=True)
    def invoice(user: int) -> Invoice:
        return Invoice(user, ("é😀",))

    @app.job
    async def factorial(n: int) -> int:
        return n * await current_job().acall("less", factorial, n - 1) if n else 1

    @app.job
    @dataclass
    class Square:
        n: int

        def handle(self) -> int:
            return self.n**2

    @app.job
    def top() -> None:
        job = current_job()
        results = job.call("a", invoice, 7), job.call("b", factorial, n=4), job.call("c", Square(3))
        ran.append(
            (
                *results,
                job.call("d", "square", n=4),
                job.call_many("e", Square, []),
                job.call("a", invoice, 7),
            )
        )

    top.dispatch()
    app.worker().flush()
    assert ran == [(Invoice(7, ("é😀",)), 24, 9, 16, [], Invoice(7, ("é😀",)))]
    assert (sql.count(), sql.count("status = 'completed'"), leftovers()) == (9, 9, [])


def test_many_children_give_their_results_in_order_and_wake_the_parent_once(app, flush, parent):
    job_id = parent.dispatch(list(range(300, 0, -1)))
    assert flush(concurrency=5) == 302
    assert app.jobs.result(job_id, 0) == list(range(600, 0, -2))


def test_errors_take_their_places_and_a_deleted_result_is_not_missed(
    app, flush, parent, children, ran, status
):
    ran.append(2)
    job_id = parent.dispatch([1, 2, 3, 4, 5], "other", lenient=True)
    flush()
    done, _, cancelled, deleted, _ = children(job_id)
    assert app.jobs.explain(job_id) == "It waits at step all for 5 of its 5 children (double)."
    app.jobs.cancel(cancelled)
    app.jobs.delete(deleted)
    app.queues.pause("default")
    app.worker().flush("other")
    app.jobs.delete(done)
    Operations(app).purge(0, None)
    assert app.jobs.get(job_id).steps[0].children == {"completed": 2, "buried": 1, "cancelled": 2}
    app.queues.resume("default")
    flush()
    assert app.jobs.result(job_id, 0) == [2, "JobFailed", "JobCancelled", "JobCancelled", 10]


def test_a_child_that_is_retried_before_its_parent_has_seen_it_fail_is_waited_for(
    app, flush, parent, children, ran, status
):
    ran.append(1)
    job_id = parent.dispatch([1], "other", lenient=True)
    flush()
    app.worker().flush("other")
    ran.clear()
    app.jobs.retry(children(job_id)[0])
    flush()
    assert status(job_id) == "waiting"
    app.worker().flush("other,default")
    assert app.jobs.result(job_id, 0) == [2]


def test_retrying_a_parent_retries_the_children_that_buried_it_and_no_others(
    app, flush, sql, parent, children, ran
):
    ran += [2, 3]
    job_id = parent.dispatch([1, 2, 3])
    flush()
    first = children(job_id)
    assert sql.state(job_id) == ("buried", 1)
    assert app.jobs.get(job_id).error == f"job {first[1]}, a child of step all, was buried: no 2"

    ran.clear()
    app.jobs.delete(first[2])
    app.jobs.retry(job_id)
    assert flush() == 4
    assert (app.jobs.result(job_id, 0), children(job_id)[:2]) == ([2, 4, 6], first[:2])


def test_an_error_that_the_parent_has_handled_stays_whatever_is_retried(
    app, flush, double, ran, child_of, status
):
    @app.job(max_attempts=1, store_result=True)
    def fallback():
        try:
            return current_job().call("first", double, 1)
        except JobFailed:
            assert "mended" in ran
            return "fallback"

    @app.job(max_attempts=1, store_result=True)
    def wrapping():
        try:
            return current_job().call("first", double, 1)
        except JobFailed as error:
            raise RuntimeError from error

    ran.append(1)
    handled, wrapped = fallback.dispatch(), wrapping.dispatch()
    flush()
    ran[:] = ["mended"]
    app.jobs.retry(child_of(handled))
    flush()
    app.jobs.bulk("retry", [handled, wrapped]).apply()
    flush()
    assert (app.jobs.result(handled, 0), app.jobs.result(wrapped, 0)) == ("fallback", 2)


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize("verb", ["cancel", "delete"])
def test_a_parent_takes_its_unfinished_descendants_along(
    app, flush, sql, parent, caller, verb, is_joined, leftovers, slots
):
    top = app.job(lambda: current_job().call("below", parent, [1, 2], "other"), name="top", store_result=True)
    job_id = top.dispatch()
    flush()
    getattr(app.jobs, verb)(job_id, connection=(connection := caller() if is_joined else None))
    if connection:
        connection.commit()
        assert slots() == 1
        flush()
    assert [job.status for job in app.jobs.list()] == ["cancelled"] * (4 if verb == "cancel" else 3)
    if verb == "cancel":
        app.jobs.retry(job_id)
        app.worker().flush("default,other")
        assert (app.jobs.result(job_id, 0), sql.count()) == ([2, 4], 4)
    flush()
    Operations(app).purge(0, None)
    assert leftovers() == []


def test_a_child_that_a_transaction_holds_is_cancelled_once_that_ends(
    app, flush, parent, caller, children, status
):
    job_id = parent.dispatch([1, 2], "other")
    flush()
    app.jobs.signal(children(job_id)[0], "any", connection=(holder := caller()))
    app.jobs.cancel(job_id)
    assert list(map(status, children(job_id))) == ["pending", "cancelled"]
    holder.commit()
    flush()
    assert list(map(status, children(job_id))) == ["cancelled", "cancelled"]


@pytest.mark.parametrize("is_relayed", [True, False])
def test_a_childs_end_does_not_wait_for_a_transaction_that_holds_its_parent(
    app, flush, parent, caller, children, status, slots, monkeypatch, is_relayed
):
    job_id = parent.dispatch([1], "other")
    flush()
    app.jobs.signal(job_id, "any", connection=(holder := caller()))
    assert app.worker().flush("other") == 1
    holder.rollback()
    assert (status(job_id), slots()) == ("waiting", 1)
    if not is_relayed:  # a flush does not depend on when the relay comes
        monkeypatch.setattr(Relay, "step", lambda _: False)
    flush()
    assert app.jobs.result(job_id, 0) == [2]


def test_a_child_that_expires_or_is_skipped_raises_in_its_parent(app, flush, double, pass_time, ran):
    class Skipping:
        def handle(self, job, call_next): ...

    @app.job(middleware=[Skipping()])
    def skipped() -> int: ...

    @app.job
    def top() -> None:
        with pytest.raises(JobFailed, match="completed with no result"):
            current_job().call("skipped", skipped)
        with pytest.raises(JobCancelled, match="it had not started when it expired"):
            current_job().call("expired", double.options(queue="other", expires=60), 1)
        ran.append("done")

    top.dispatch()
    flush()
    pass_time(70)
    flush()
    assert ran == ["done"]


def test_a_child_that_another_program_has_ended_is_noticed(
    app, flush, sql, parent, children, database, leftovers
):
    job_id, purged = parent.dispatch([1, 2], "other", lenient=True), parent.dispatch([1], "other")
    flush()
    buried, gone = children(job_id)
    sql.rows("UPDATE queuety_jobs SET status = 'buried' WHERE id = %s OR parent_id = %s", buried, purged)
    sql.rows("DELETE FROM queuety_jobs WHERE id IN %s", (gone, purged))
    for sweep in (service.unnoticed_children, service.orphaned_waits, service.orphaned_children):
        sweep_all(database, sweep)
    flush()
    assert (app.jobs.result(job_id, 0), leftovers()) == (["JobFailed", "JobCancelled"], [])


def test_too_many_children_or_too_much_of_their_results_buries_the_parent(
    app, flush, parent, sql, monkeypatch
):
    monkeypatch.setattr(calls, "MAX_CHILDREN", 3)
    monkeypatch.setattr(store, "MAX_BYTES_OF_RESULTS", 3)
    many, large = parent.dispatch([1, 2, 3, 4]), parent.dispatch([1000])
    flush()
    assert "children of one job" in app.jobs.get(many).error
    assert "have returned 4 bytes, past the limit of 3" in app.jobs.get(large).error
    assert (sql.count(), sql.count("status = 'buried'")) == (3, 2)


def test_a_durable_job_is_a_member_of_a_batch_and_a_step_of_a_workflow(app, flush, refund, double, ran):
    @app.job
    def paying(n: int):
        current_job().once("charge", lambda: str(n), undo=refund)
        return {"n": current_job().call("double", double, n) + current_job().wait_for("more")}

    batch = app.batch("b")
    batch.add(paying, {"n": 1})
    batch_id, flow = batch.dispatch(), app.workflow("w").then(paying)
    kept, cancelled = flow.dispatch({"n": 2}), flow.dispatch({"n": 3})
    flush()
    assert app.batches.get(batch_id).status == "running"
    app.workflows.cancel(cancelled)
    for job in app.jobs.list(status="waiting"):
        app.jobs.signal(job.id, "more", 10)
    flush()
    assert (app.batches.get(batch_id).status, app.workflows.get(kept).state) == ("completed", {"n": 14})
    assert ran == ["refund 3"]


def test_a_child_that_a_person_has_retried_is_cancelled_with_its_parent(
    app, flush, parent, children, ran, status
):
    job_id = parent.dispatch([1, 2], "other")
    flush()
    first, _ = children(job_id)
    app.jobs.bulk("bury", [first]).apply()
    assert app.jobs.retry(first) and app.jobs.cancel(job_id)
    assert list(map(status, children(job_id))) == ["cancelled", "cancelled"]


def test_a_child_that_a_person_has_mended_is_not_run_again_after_its_purge(app, flush, parent, children, ran):
    ran.append(1)
    job_id = parent.dispatch([1])
    flush()
    ran.clear()
    app.jobs.retry(children(job_id)[0])
    flush()
    Operations(app).purge(0, None)
    app.jobs.retry(job_id)
    assert (flush(), app.jobs.result(job_id, 0)) == (1, [2])


def test_no_child_starts_between_the_commit_of_its_parents_cancel_and_the_relay(
    app, flush, parent, children, caller, status, monkeypatch
):
    job_id = parent.dispatch([1], "other")
    flush()
    app.jobs.cancel(job_id, connection=(connection := caller()))
    connection.commit()
    monkeypatch.setattr(Relay, "step", lambda _: False)
    app.worker().flush("other")
    assert status(children(job_id)[0]) == "cancelled"


def test_a_child_that_ends_while_the_relay_reviews_its_parent_still_wakes_it(
    app, parent, flush, database, monkeypatch
):
    job_id = parent.dispatch([1], queue="children")
    flush()
    database.transact(lambda db: job_events.look_again(db, {job_id: None}))
    wake = job_events.wake

    def end_the_child_meanwhile(db, ids):
        monkeypatch.setattr(job_events, "wake", wake)
        wake(db, ids)
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(app.worker().flush, "children").result() == 1

    monkeypatch.setattr(job_events, "wake", end_the_child_meanwhile)
    Relay(database).step()
    flush()
    assert app.jobs.get(job_id).result == [2]
