"""An atomic job's or step's writes take effect exactly once."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from functools import partial

import pymysql
import pytest
from sqlalchemy import create_engine

from queuety import JobTimeout, Queuety, SettingsError, UsageError, current_job, testing
from queuety.features.workflows.plan import MAX_STATE_BYTES
from queuety.middleware import RateLimited
from support.waiting import eventually, throughout
from tests.features.steps.conftest import ASYNC, PLAIN
from tests.features.steps.test_joining import fail_at_first
from tests.harness.schema import Schema


@pytest.fixture
def atomic_app(make_app, books):
    return lambda kind="session", **more: make_app(
        transaction=books.transaction(kind), retry_backoff=[0], **more
    )


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("kind", PLAIN + ASYNC)
def test_writes_dispatches_and_the_result_commit_together(atomic_app, books, sql, kind, concurrency):
    app, ran = atomic_app(kind), []
    receipt = app.job(lambda n: ran.append(n), name="receipt")
    finish = app.job(lambda batch_id: ran.append("finish"), name="finish")
    old = receipt.options(delay=3600).dispatch("old")

    def plain(n: int) -> int:
        current_job().once("inside", lambda: books.enter(current_job().connection, n))
        receipt.dispatch(n)
        n or app.jobs.cancel(old)
        fail_at_first()
        return n

    async def awaits(n: int) -> int:
        await current_job().aonce("inside", lambda: books.enter(current_job().connection, n))
        await receipt.adispatch(n)
        n or await app.jobs.acancel(old)
        fail_at_first()
        return n

    options = {"order_key": "k", "concurrency_limit": 2, "middleware": [RateLimited(100, 1)]}
    credit = app.job(awaits if kind in ASYNC else plain, atomic=True, store_result=True, **options)
    batch = app.batch("b", on_success=finish)
    batch.add_many(credit, [{"n": n} for n in range(3)])
    batch_id = batch.dispatch()
    app.worker(concurrency=concurrency).flush()
    assert (books.entries(), app.batches.results(batch_id)) == (["0", "1", "2"], [0, 1, 2])
    assert (sorted(map(str, ran)), app.jobs.get(old).status) == (["0", "1", "2", "finish"], "cancelled")
    assert sql.rows("SELECT * FROM queuety_checkpoints") == []


@pytest.mark.parametrize("kind", ["session", "db-api", *ASYNC])
@pytest.mark.parametrize("nested", [False, True])
def test_an_atomic_step_that_fails_leaves_nothing_and_one_that_ends_is_not_repeated(
    atomic_app, books, kind, nested
):
    app = atomic_app(kind)

    def enter(name, fails=False):
        books.enter(current_job().connection, name)
        return 1 / 0 if fails else name

    async def aenter(name, fails=False):
        await books.enter(current_job().connection, name)
        return 1 / 0 if fails else name

    def plain():
        with suppress(ZeroDivisionError):
            current_job().once("a", lambda: enter("undone", fails=True), atomic=True)
        assert [current_job().once("a", lambda: enter("a"), atomic=True) for _ in range(2)] == ["a", "a"]
        fail_at_first()

    async def awaits():
        with suppress(ZeroDivisionError):
            await current_job().aonce("a", lambda: aenter("undone", fails=True), atomic=True)
        assert [await current_job().aonce("a", lambda: aenter("a"), atomic=True) for _ in range(2)] == [
            "a",
            "a",
        ]
        fail_at_first()

    job_id = app.job(awaits if kind in ASYNC else plain, atomic=nested).dispatch()
    app.worker().flush()
    assert (books.entries(), app.jobs.get(job_id).status) == (["a"], "completed")


def test_async_jobs_on_a_plain_connection_do_not_wait_for_each_others_rows_on_the_loop(
    atomic_app, sql, books
):
    app = atomic_app("db-api")
    sql.rows("INSERT INTO books.entries (name) VALUES ('0')")

    @app.job(atomic=True, max_attempts=1)
    async def job():
        current_job().connection.query("SELECT * FROM books.entries FOR UPDATE NOWAIT")
        await app.adispatch("other", queue="elsewhere")
        current_job().connection.query("UPDATE books.entries SET name = name + 1")

    app.dispatch_many(job, [{}] * 8)
    app.worker(concurrency=8).flush()
    assert books.entries() == ["8"]


def test_a_member_can_cancel_its_own_batch(atomic_app, books):
    app = atomic_app()

    @app.job(atomic=True)
    def member():
        books.enter(current_job().connection, app.batches.cancel(current_job().batch_id))

    batch = app.batch("b")
    batch.add_many(member, [{}] * 3)
    batch_id = batch.dispatch()
    app.worker().flush()
    assert (books.entries(), app.batches.get(batch_id).status) == (["2"], "cancelled")


def test_the_retry_of_a_run_repeats_no_step_of_its_items(atomic_app, books, pass_time):
    app, is_down, keys = atomic_app(), [True], set()

    @app.step(backoff=[60])
    def item(state):
        current_job().once("a", lambda: books.enter(current_job().connection, state["item"]), atomic=True)
        keys.add(current_job().idempotency_key)
        assert not is_down

    run = app.workflow("w").for_each("items", item).dispatch({"items": [1, 2, 3]})
    app.worker().flush()
    first, second, _ = sorted(job.id for job in app.jobs.list())
    app.jobs.cancel(first)
    assert (app.workflows.get(run).status, app.jobs.get(second).status) == ("failed", "pending")
    is_down.clear()
    app.workflows.retry(run)
    pass_time(60)
    app.worker().flush()
    assert (sorted(books.entries()), len(keys), app.workflows.get(run).status) == (
        ["1", "2", "3"],
        3,
        "completed",
    )


@pytest.mark.parametrize("items", [2, 3])
def test_the_retry_of_a_run_whose_state_is_too_large_repeats_no_atomic_step(atomic_app, books, items):
    app = atomic_app()

    @app.step(atomic=True)
    def item(state):
        books.enter(current_job().connection, state["item"])
        return "x" * (MAX_STATE_BYTES * 3 // 4)

    run = app.workflow("w").for_each("items", item, into="all").dispatch({"items": list(range(items))})
    app.worker().flush()
    app.workflows.retry(run)
    app.worker().flush()
    assert (len(books.entries()), "does not run them again" in app.workflows.get(run).error) == (items, True)


@pytest.mark.parametrize("kind", ["session", "async session"])
def test_steps_that_overlap_inside_an_atomic_job_take_turns(atomic_app, books, kind):
    app = atomic_app(kind)
    receipt, is_inside = app.job(lambda: None, name="receipt"), asyncio.Event()

    async def enter(name):
        await (books.enter(current_job().connection, name) or asyncio.sleep(0))
        is_inside.set()
        await asyncio.sleep(0)
        assert name == "kept"

    async def meanwhile():
        await is_inside.wait()
        await receipt.adispatch()

    @app.job(atomic=True)
    async def job():
        steps = (current_job().aonce(name, partial(enter, name), atomic=True) for name in ("undone", "kept"))
        *_, refusal = await asyncio.gather(*steps, meanwhile(), return_exceptions=True)
        assert "wait for that step first" in str(refusal)
        await asyncio.gather(*(receipt.adispatch() for _ in range(5)))

    job.dispatch()
    assert (app.worker().flush(), books.entries()) == (6, ["kept"])


def test_a_task_that_outlasts_its_step_joins_the_jobs_transaction(atomic_app, sql):
    app, tasks = atomic_app(), []

    @app.job(atomic=True, max_attempts=1)
    async def job():
        await current_job().aonce(
            "a", lambda: tasks.append(asyncio.create_task(app.adispatch("late"))), atomic=True
        )
        assert await tasks[0] < 0

    job_id = job.dispatch()
    app.worker().flush()
    assert (app.jobs.get(job_id).error_class, sql.count()) == ("AssertionError", 1)


def test_a_workflow_step_may_be_atomic(atomic_app, books):
    app = atomic_app()

    @app.step(atomic=True)
    def charge(state):
        books.enter(current_job().connection, "charge")
        fail_at_first()
        return {"charged": True}

    run = app.workflow("w").then(charge).dispatch()
    app.worker().flush()
    assert (books.entries(), app.workflows.get(run).state) == (["charge"], {"charged": True})


def test_after_its_commit_no_middleware_can_repeat_or_fail_it(atomic_app, books, sql):
    class Twice:
        def handle(self, job, call_next):
            assert call_next(job) == call_next(job) == "done"
            raise RuntimeError("too late")

    app = atomic_app(middleware=[Twice()])
    job = app.job(
        lambda: books.enter(current_job().connection, "a") or "done", name="j", atomic=True, store_result=True
    )
    job_id = job.dispatch()
    app.worker().flush()
    assert (books.entries(), sql.state(job_id), job.result(job_id)) == (["a"], ("completed", 1), "done")


def test_one_that_swallows_its_timeout_cannot_commit(atomic_app, books, sql):
    app = atomic_app()

    @app.job(atomic=True, timeout=0.2, max_attempts=1)
    def job():
        books.enter(current_job().connection, "a")
        with suppress(JobTimeout):
            time.sleep(30)

    job_id = job.dispatch()
    app.worker().flush()
    assert (books.entries(), app.jobs.get(job_id).error_class) == ([], "JobTimeout")


@pytest.mark.parametrize("concurrency", [1, 2])
def test_the_thread_of_an_async_job_that_times_out_does_not_commit(app, books, concurrency):
    ended = []

    def credit():
        try:
            with books.transaction()() as session:
                books.enter(session, "a")
                for _ in range(200):
                    time.sleep(0.01)
        finally:
            ended.append(True)

    @app.job(timeout=0.3, max_attempts=1)
    async def job():
        await asyncio.to_thread(credit)

    job.dispatch()
    app.worker(concurrency=concurrency).flush()
    eventually(lambda: ended)
    assert books.entries() == []


def test_a_transaction_that_was_rolled_back_halfway_does_not_count(atomic_app, books, sql):
    app = atomic_app("db-api")

    @app.job(atomic=True)
    def job():
        books.enter(connection := current_job().connection, "debit")
        if current_job().attempt == 1:
            connection.rollback()  # as the server does at a deadlock, whose error the job might swallow
        books.enter(connection, "credit")

    job_id = job.dispatch()
    app.worker().flush()
    assert (books.entries(), sql.state(job_id)) == (["debit", "credit"], ("completed", 2))


def test_one_that_commits_halfway_and_fails_is_buried_and_not_repeated(atomic_app, books):
    app, commits = atomic_app("db-api"), [True, False]

    @app.job(atomic=True, max_attempts=1)
    def job():
        books.enter(connection := current_job().connection, "a")
        if commits.pop(0):
            connection.commit()
            raise RuntimeError

    job_id = job.dispatch()
    app.worker().flush()
    assert (books.entries(), app.jobs.get(job_id).status) == (["a"], "buried")
    assert "committed before its end" in app.jobs.get(job_id).error
    assert app.jobs.retry(job_id) and app.worker().flush() == 1
    assert app.jobs.get(job_id).status == "completed"


def test_a_transaction_that_ends_with_no_commit_and_no_error_is_a_failure(make_app, books, sql):
    kinds = [books.transaction(), books.sessions, books.transaction()]  # the first is the worker's trial
    app = make_app(transaction=lambda: kinds.pop(0)(), retry_backoff=[0])
    job_id = app.job(lambda: books.enter(current_job().connection, "a"), name="j", atomic=True).dispatch()
    app.worker().flush()
    assert (books.entries(), [row["error_class"] for row in sql.logs(job_id)]) == (
        ["a"],
        ["NotCommitted", None],
    )


def test_what_cannot_keep_the_promise_is_refused(make_app, app, books, sql, server):
    with pytest.raises(UsageError, match="the app has no transaction"):
        app.job(lambda: None, name="j", atomic=True)
    with pytest.raises(UsageError, match="leave out the"):
        Queuety(transaction=object())
    elsewhere = Schema(server)
    url = elsewhere.url.replace("mysql:", "mysql+pymysql:")
    for transaction, cause in (
        (create_engine(url).begin, "another database"),
        (create_engine("sqlite://").begin, "connection to sqlite"),
        (books.sessions, "does not commit"),
        (lambda: sql.connect(autocommit=True), "commits each statement"),
        (books.transaction("async session"), "needs a plain context manager"),
        (suppress, "gives None"),
    ):
        refused = make_app(transaction=transaction)
        job_id = refused.job(lambda: None, name="j", atomic=True).dispatch()
        with pytest.raises(SettingsError, match=cause):
            refused.worker().flush()
        assert sql.state(job_id) == ("pending", 0)
    assert sql.rows("SELECT * FROM queuety_checkpoints") == []


def test_a_pool_that_is_refused_exits_with_one_line(site):
    site.define("""
        import sqlalchemy
        app = queuety.Queuety(transaction=sqlalchemy.create_engine("sqlite://").begin)
        app.job(lambda: None, name="j", atomic=True)
    """)
    output = site.run("work", "--workers=2", expect=1).stderr
    assert "error: atomic jobs cannot run" in output and "Traceback" not in output


@pytest.mark.parametrize("handler", ["credit", "stepping"])
@pytest.mark.parametrize("place", ["in the body", "before the commit", "after the commit"])
def test_a_kill_at_any_point_leaves_one_entry(bank, books, sql, handler, place):
    bank.release(f"kill {place}")
    ends_at_once = (handler, place) == ("credit", "after the commit")
    job_id = bank.dispatch(handler, max_attempts=1 if ends_at_once else 2)
    bank.start("work", "--workers=1")
    assert bank.producer.jobs.result(job_id, timeout=30) == "a"
    assert (books.entries(), sql.count("queue = 'mail'")) == (["a"], handler == "credit")
    assert (len(bank.notes("entered")), bank.notes("failed")) == (1 if place == "after the commit" else 2, [])


@pytest.mark.parametrize("joins", [False, True])
@pytest.mark.parametrize("place", ["in the body", "before the commit", "after the commit"])
def test_of_a_cancel_and_a_commit_one_wins(bank, books, sql, caller, place, joins):
    bank.define("""
        def wait_for():
            while not Path("go").exists():
                with __import__("contextlib").suppress(queuety.JobCancelled):
                    time.sleep(0.01)
    """)
    bank.release(f"wait {place}")
    job_id, connection = bank.dispatch("credit"), caller() if joins else None
    bank.start("work", "--workers=1")
    bank.await_notes("waiting")
    with ThreadPoolExecutor() as thread:
        cancel = thread.submit(bank.producer.jobs.cancel, job_id, connection=connection)
        if place == "before the commit":
            throughout(0.5, lambda: not cancel.done())
            bank.release()
        has_won = cancel.result()
    bank.release()
    connection and connection.commit()
    bank.producer.jobs.result(bank.dispatch("receipt"), timeout=30)
    assert (has_won, books.entries()) == ((True, []) if place == "in the body" else (False, ["a"]))
    eventually(lambda: bank.producer.jobs.get(job_id).status == ("cancelled" if has_won else "completed"))


@pytest.mark.parametrize(
    ("handler", "place", "end"),
    [
        ("credit", "in the body", "thaw"),
        ("credit", "before the commit", "thaw"),
        ("credit", "before the commit", "kill"),
        ("stepping", "in the body", "kill"),
    ],
)
def test_a_frozen_pod_delays_only_the_job_whose_transaction_it_holds(bank, books, sql, handler, place, end):
    bank.release(f"wait {place}")
    jobs, job_id = bank.producer.jobs, bank.dispatch(handler)
    frozen = bank.start("work", "--workers=1", worker_lease=2)
    bank.await_notes("waiting")
    frozen.signal_all(signal.SIGSTOP)
    living = bank.pool(1, worker_lease=2)
    assert jobs.result(bank.dispatch("credit", {"name": "b"}), timeout=30) == "b", "of the same limit"
    connection = bank.notes("entered")[0]["connection"]
    eventually(lambda: living.metric("queuety_deferrals_total", reason="transaction"))
    eventually(lambda: f"open transaction of connection {connection} (" in jobs.explain(job_id))
    sql.rows("UPDATE queuety_transaction_waits SET since = '2020-01-01'")
    sql.rows("UPDATE queuety_outbox SET created_at = '2020-01-01'")
    assert f"job {job_id} waits for the open transaction" in bank.run("status").stdout
    bank.release()
    sql.rows("KILL %s", connection) if end == "kill" else frozen.signal_all(signal.SIGCONT)
    assert jobs.result(job_id, timeout=30) == "a"
    frozen.signal_all(signal.SIGCONT)
    assert frozen.stop() == 0
    assert sorted(books.entries()) == ["a", "b"]
    has_kept_its_claim = (place, end) == ("before the commit", "thaw")
    assert len(bank.notes("entered", id=job_id)) == (1 if has_kept_its_claim else 2)


@pytest.mark.parametrize("how", ["run", "sandbox"])
def test_a_test_runs_it_in_the_apps_transaction(atomic_app, books, server, how):
    app, kept = atomic_app(), testing.Checkpoints()

    @app.job(atomic=True)
    def job():
        current_job().once("a", lambda: books.enter(current_job().connection, current_job().idempotency_key))
        keys.append(current_job().idempotency_key)
        receipt.dispatch()
        fail_at_first()

    keys, receipt = [], app.job(lambda: None, name="receipt")
    if how == "run":
        with pytest.raises(RuntimeError):
            testing.run(app, job, checkpoints=kept)
        assert kept.once == {}
        testing.run(app, job, checkpoints=kept, attempt=2)
    else:
        with testing.sandbox(app, Schema(server).url, shared=False) as box:
            job.dispatch()
            assert box.flush() == 3
    assert books.entries() == keys[:1] == keys[1:]


def test_a_lost_connection_at_the_commit_is_settled_by_what_the_server_did(make_app, books, sql):
    answers = ["trial", "commit", "rollback", "commit"]

    class Cut:
        def __enter__(self):
            self.connection = sql.connect()
            return self.connection

        def __exit__(self, *error):
            self.connection.rollback() if (
                answer := answers.pop(0)
            ) == "rollback" else self.connection.commit()
            self.connection.close()
            if answer != "trial":
                raise pymysql.OperationalError(2013, "Lost connection")

    app = make_app(transaction=Cut, retry_backoff=[0])
    job = app.job(lambda n: books.enter(current_job().connection, n), name="j", atomic=True)
    ids = [job.dispatch(n) for n in range(2)]
    app.worker().flush()
    assert (books.entries(), list(map(sql.state, ids))) == (["0", "1"], [("completed", 1), ("completed", 2)])


def test_values_that_commit_in_the_apps_transaction_keep_their_types(atomic_app):
    app, value = atomic_app(), (Decimal("1.5"), {1})

    @app.job(store_result=True)
    def steps():
        job = current_job()
        job.once("outer", lambda: job.checkpoint(value) or value, atomic=True)
        fail_at_first()
        return job.saved, job.once("outer", list)

    @app.job(atomic=True, store_result=True)
    def whole():
        app.workflows.signal(run_id, "go", {"signal": value})
        return value

    step = app.step(lambda state: {"step": value}, name="step", atomic=True)
    run_id = app.workflow("w").then(step).wait_for_signal("go").dispatch()
    steps_id, whole_id = steps.dispatch(), whole.dispatch()
    app.worker().flush()
    assert (steps.result(steps_id, 0), whole.result(whole_id, 0)) == ((value, value), value)
    assert app.workflows.get(run_id).state == {"step": value, "signal": value}
