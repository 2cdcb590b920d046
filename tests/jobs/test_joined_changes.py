"""Every call that changes something takes effect if and only if the caller's transaction commits."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import queuety
from queuety import NotFound, Queuety, QueuetyError
from queuety.admin.bulk import BulkAction
from queuety.features.batches.builder import Batch
from queuety.features.workflows.builder import Workflow
from queuety.middleware import WithoutOverlapping
from queuety.scaling.backlog import BacklogReader
from queuety.web import create_app
from support.waiting import eventually, throughout
from tests.web.conftest import visitor
from tests.worker.test_lasting_errors import serving

LEVELS = ["REPEATABLE READ", "READ COMMITTED"]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def job(app, ran):
    return app.job(lambda n=0: ran.append(n), name="job")


@pytest.fixture(params=LEVELS)
def caller(request, sql):
    """With a snapshot from before all that the test stores."""
    with sql.connect(charset="latin1") as connection:
        connection.query(f"SET SESSION TRANSACTION ISOLATION LEVEL {request.param}")
        connection.query("/*M!101108 SET innodb_snapshot_isolation = ON */ /*!80000 DO 1 */")
        connection.query("SELECT * FROM queuety_jobs")
        yield connection


def buried(app, job_id):
    app.jobs.bulk("bury", [job_id]).apply()
    return job_id


def stock(app):
    """Something for each call to change."""
    job = app.job(lambda n=0: None, name="job")
    step = app.step(lambda state: None, name="step")
    app.schedule(job, every=60, name="in code")
    for name in "stored", "paused", "doomed":
        app.schedules.set(name, job, every=60)
    app.schedules.pause("paused")
    app.schedules.list()  # which registers the one in the code
    app.limits.set("limited", concurrency=1)
    waits = app.workflow("w").wait_for_signal("go").then(step)
    failed = app.workflow("f").then(step).dispatch()
    buried(app, app.jobs.list(limit=1)[0].id)

    def batch():
        made = app.batch("b")
        made.add(job)
        return made

    running, ended = batch().dispatch(), batch().dispatch()
    app.batches.cancel(ended)
    app.queues.pause("paused")
    ids = {"pending": job.dispatch(), "buried": buried(app, job.dispatch()), "waiting": waits.dispatch()}
    return SimpleNamespace(
        **ids, app=app, job=job, waits=waits, failed=failed, running=running, ended=ended, batch=batch
    )


# Each gives the object, and the arguments. The async form has an `a` before the name.
WRITES = {
    "Queuety.dispatch": lambda s: (s.app, "job"),
    "Queuety.dispatch_many": lambda s: (s.app, "job", [{}]),
    "Job.dispatch": lambda s: (s.job,),
    "Workflow.dispatch": lambda s: (s.waits,),
    "Batch.dispatch": lambda s: (s.batch(),),
    "Jobs.cancel": lambda s: (s.app.jobs, s.pending),
    "Jobs.retry": lambda s: (s.app.jobs, s.buried),
    "Jobs.delete": lambda s: (s.app.jobs, s.pending),
    "Jobs.signal": lambda s: (s.app.jobs, s.pending, "go"),
    "BulkAction.apply": lambda s: (s.bulk,),
    "Queues.pause": lambda s: (s.app.queues, "default"),
    "Queues.resume": lambda s: (s.app.queues, "paused"),
    "Batches.add": lambda s: (s.app.batches, s.running, "job"),
    "Batches.add_many": lambda s: (s.app.batches, s.running, "job", [{}]),
    "Batches.cancel": lambda s: (s.app.batches, s.running),
    "Batches.retry": lambda s: (s.app.batches, s.ended),
    "Workflows.signal": lambda s: (s.app.workflows, s.waiting, "go"),
    "Workflows.cancel": lambda s: (s.app.workflows, s.waiting),
    "Workflows.retry": lambda s: (s.app.workflows, s.failed),
    "Schedules.set": lambda s: (s.app.schedules, "new", "job"),
    "Schedules.delete": lambda s: (s.app.schedules, "doomed"),
    "Schedules.pause": lambda s: (s.app.schedules, "in code"),
    "Schedules.resume": lambda s: (s.app.schedules, "paused"),
    "Schedules.run": lambda s: (s.app.schedules, "stored"),
    "GroupLimits.set": lambda s: (s.app.limits, "new"),
    "GroupLimits.clear": lambda s: (s.app.limits, "limited"),
}
OPTIONS = {"Schedules.set": {"every": 60}, "GroupLimits.set": {"concurrency": 0}}
WRITE_NOTHING = {
    "Queuety": "job step workflow batch schedule on_dispatch on_worker_start on_worker_stop worker",
    "Job": "result options",
    "Workflow": "then parallel for_each delay wait_for_signal",
    "Batch": "add add_many",
    "Jobs": "get list result bulk explain log metrics",
    "Queues": "list overview",
    "Batches": "get list results",
    "Workflows": "get",
    "Schedules": "get list",
    "GroupLimits": "list",
}


def test_each_public_method_is_known_to_write_or_not():
    """A new one fails here until it is listed, and if it writes, the next tests call it."""
    app = Queuety()
    parts = [
        type(getattr(app, name)) for name in dir(app) if not (name[0] == "_" or callable(getattr(app, name)))
    ]
    assert len(parts) == 6
    for kind in Queuety, queuety.Job, Workflow, Batch, BulkAction, *parts:
        methods = {name for name, _ in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"}
        writes = {name.partition(".")[2] for name in WRITES if name.startswith(f"{kind.__name__}.")}
        known = writes | set(WRITE_NOTHING.get(kind.__name__, "").split())
        assert {f"a{name}" for name in writes} <= methods
        assert methods - {f"a{name}" for name in known} == known


@pytest.mark.parametrize("how", ["the app's", "given", "async"])
def test_each_write_is_undone_by_a_rollback_and_kept_by_a_commit(make_app, sql, how):
    joined = []
    shop = stock(make_app(connection=lambda: next(iter(joined), None)))
    shop.bulk = shop.app.jobs.bulk("bury", [shop.pending])
    # A unique key's row is made ahead of the transaction, and means nothing by itself.
    tables = [name for name in sql.column("SHOW TABLES") if name != "queuety_unique_keys"]

    def stored():
        return sql.rows(f"CHECKSUM TABLE {', '.join(tables)}")

    def call(name, connection, prefix=""):
        owner, *arguments = WRITES[name](shop)
        given = {"connection": connection} if connection else {}
        if name == "Job.dispatch":
            owner, given = owner.options(**given), {}
        return getattr(owner, prefix + name.partition(".")[2])(*arguments, **given, **OPTIONS.get(name, {}))

    async def call_async(name, end):
        engine = create_async_engine(sql.url.replace("mysql:", "mysql+aiomysql:"))
        async with AsyncSession(engine) as session:
            await call(name, session, "a")
            await getattr(session, end)()
        await engine.dispose()

    def in_transaction(name, end):
        if how == "async":
            return asyncio.run(call_async(name, end))
        with sql.connect() as connection:
            joined[:] = [connection] * (how == "the app's")
            call(name, None if joined else connection)
            getattr(connection, end)()
        return joined.clear()

    before = stored()
    for name in WRITES:
        in_transaction(name, "rollback")
        assert stored() == before, name
    for name in WRITES:
        if name.startswith(("Jobs.", "BulkAction.")):
            shop.pending = shop.job.dispatch()
            shop.bulk = shop.app.jobs.bulk("bury", [shop.pending])
        before = stored()
        in_transaction(name, "commit")
        assert stored() != before, name


def test_a_cancel_and_its_replacement_happen_together_or_not_at_all(app, job, ran, caller, flush):
    for end, expected in (caller.rollback, "pending"), (caller.commit, "cancelled"):
        old = job.options(unique="k").dispatch(1)
        assert app.jobs.cancel(old, connection=caller)
        assert not app.jobs.cancel(old, connection=caller)
        assert job.options(unique="k", connection=caller).dispatch(2) != old
        assert flush() == 0
        end()
        assert app.jobs.get(old).status == expected
        assert flush() == 1
    assert (ran, [row.outcome for row in app.jobs.log(old)]) == ([1, 2], ["cancelled"])


def test_it_finds_what_its_own_transaction_has_dispatched(app, job, ran, caller, flush):
    ids = [job.options(connection=caller, tags=["t"]).dispatch(n) for n in range(5)]
    late = job.options(connection=caller, delay=3600).dispatch("late")
    assert app.jobs.cancel(ids[0], connection=caller)
    app.jobs.delete(ids[1], connection=caller)
    with pytest.raises(NotFound):
        app.jobs.cancel(ids[1], connection=caller)
    assert app.jobs.retry(late, connection=caller)
    action = app.jobs.bulk("bury", tag="t", reason="café ☕", connection=caller)
    assert (action.count, action.apply()) == (3, 3)
    assert app.jobs.retry(ids[2], connection=caller)
    caller.commit()
    flush()
    assert sorted(map(str, ran)) == ["2", "late"]
    assert (app.jobs.get(ids[3]).error, app.jobs.get(ids[3]).error_class) == ("café ☕", "Bury")


def test_a_job_that_another_transaction_has_not_committed_is_not_found(app, job, sql, caller):
    with sql.connect() as other:
        with pytest.raises(NotFound):
            app.jobs.cancel(job.options(connection=other).dispatch(), connection=caller)
        assert app.jobs.bulk("cancel", handler="job", connection=caller).count == 0
    with pytest.raises(NotFound):
        app.jobs.cancel(10**6, connection=caller)
    job.dispatch()  # no gap is locked


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_of_two_who_cancel_at_once_each_is_told_the_truth(app, job, sql, caller, end):
    job_id = job.dispatch()
    assert app.jobs.cancel(job_id, connection=caller)
    with sql.connect() as other, ThreadPoolExecutor() as thread:
        second = thread.submit(app.jobs.cancel, job_id, connection=other)
        throughout(0.2, lambda: not second.done())
        getattr(caller, end)()
        assert second.result() is (end == "rollback")
        other.commit()
    assert app.jobs.get(job_id).status == "cancelled"


def test_what_follows_a_change_happens_after_the_commit(app, job, ran, caller, flush, database):
    app.job(lambda batch_id: ran.append("finish"), name="finish")
    hooked = app.job(lambda: None, name="hooked", failed=lambda error: ran.append(str(error))).dispatch()
    first, _ = (job.options(order_key="clé").dispatch(n) for n in ("first", "second"))
    gone, _ = (job.options(order_key="k").dispatch(n) for n in ("gone", "next"))
    child = job.options(after=first).dispatch("child")
    batch = app.batch("b", on_finish="finish")
    batch.add(job, {"n": "member"})
    batch_id = batch.dispatch()
    assert app.jobs.cancel(first, connection=caller) and app.batches.cancel(batch_id, connection=caller) == 1
    app.jobs.delete(gone, connection=caller)
    app.jobs.bulk("bury", [hooked], reason="no").apply(connection=caller)
    caller.commit()
    assert database.run(BacklogReader(["default"]).read).chores_due, "a pool at zero wakes for it"
    flush()
    assert sorted(ran) == ["Bury: no", "finish", "next", "second"]
    assert (app.jobs.get(child).status, app.batches.get(batch_id).status) == ("cancelled", "cancelled")
    assert not database.run(BacklogReader(["default"]).read).chores_due


def test_a_retried_job_rejoins_its_order_key_and_its_batch(app, job, ran, caller, flush, pass_time):
    app.job(lambda batch_id: ran.append("success"), name="success")
    batch = app.batch("b", on_success="success")
    batch.add(job, {"n": 1}, order_key="k", order_on_burial="continue")
    batch_id = batch.dispatch()
    buried(app, app.jobs.list(batch=batch_id)[0].id)
    job.options(order_key="k", delay=60).dispatch(2)
    assert app.batches.retry(batch_id, connection=caller) == 1
    caller.commit()
    assert app.batches.get(batch_id).status == "running", "with no worker too"
    assert flush() == 0
    pass_time(60)
    flush()
    assert ran == [2, 1, "success"]


def test_several_changes_to_one_job_count_as_their_sum(app, job, ran, sql, caller, flush):
    kept, dropped = (job.options(order_key=key, tags=["t"]).dispatch(key) for key in "ab")
    for key in "ab":
        job.options(order_key=key).dispatch(f"after {key}")
    children = [job.options(after=parent).dispatch(f"child {parent}") for parent in (kept, dropped)]
    assert app.jobs.cancel(kept, connection=caller) and app.jobs.retry(kept, connection=caller)
    assert app.jobs.cancel(dropped, connection=caller)
    app.jobs.delete(dropped, connection=caller)
    caller.commit()
    flush()
    assert sorted(ran) == ["a", "after a", "after b", f"child {kept}"]
    assert ran.index("a") < ran.index("after a")
    assert app.jobs.get(children[1]).status == "cancelled"
    assert sql.column("SELECT job_id FROM queuety_job_tags") == [kept]
    assert sql.rows("SELECT * FROM queuety_outbox") == []


def test_a_change_of_ours_comes_after_one_that_the_relay_has_not_reached(app, job, ran, caller, flush):
    first, _ = (job.options(order_key="k").dispatch(n) for n in (1, 2))
    app.jobs.cancel(first, connection=caller)
    caller.commit()
    assert app.jobs.retry(first)
    flush()
    assert (sorted(ran), [row.outcome for row in app.jobs.log(first)]) == ([1, 2], ["cancelled", "completed"])


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_an_open_cancel_of_a_running_job_holds_up_neither_its_worker_nor_its_limits(site, sql, end):
    site.define("""
        from queuety.middleware import WithoutOverlapping

        lock = WithoutOverlapping("k", when_blocked="defer")

        @app.job(concurrency_limit=1, middleware=[lock], store_result=True)
        def limited(until: str = ""):
            with noted():
                until and wait_for(until)
            return "kept"
    """)
    pool = site.pool(1)
    held = site.dispatch("limited", {"until": "go"})
    site.await_notes("start")
    with sql.connect() as caller:
        assert site.producer.jobs.cancel(held, connection=caller)
        site.release()
        for handler in "limited", "task":
            site.producer.jobs.result(site.dispatch(handler), timeout=30)
        assert f"connection {caller.thread_id()} " in site.producer.jobs.explain(held)
        getattr(caller, end)()
    eventually(lambda: sql.logs(held))
    info = site.producer.jobs.get(held)
    assert (info.status, info.result) == (("cancelled", None) if end == "commit" else ("completed", "kept"))
    assert len(site.notes("start", id=held)) == 1
    assert "WARNING" not in pool.log


def test_a_running_job_is_told_of_the_commit_and_keeps_its_order_key_until_it_stops(site, sql):
    site.define("""
        @app.job
        def slow_to_stop():
            try:
                note("start")
                wait_for("never")
            except queuety.JobCancelled:
                note("told")
                wait_for()
    """)
    site.pool(2)
    first, second = (site.dispatch(name, order_key="k") for name in ("slow_to_stop", "task"))
    site.await_notes("start")
    with sql.connect() as caller:
        assert site.producer.jobs.cancel(first, connection=caller)
        caller.commit()
    site.await_notes("told")
    throughout(1, lambda: not site.notes(id=second))
    site.release()
    site.await_notes("end", id=second)


def test_an_open_transaction_holds_up_no_job_but_those_that_it_changes(app, job, ran, caller, flush):
    locked = app.job(
        lambda n: ran.append(n), name="locked", middleware=[WithoutOverlapping("k", when_blocked="defer")]
    )
    parent = job.dispatch("parent")
    held = [
        job.options(after=parent).dispatch("child"),
        job.options(concurrency_limit=1).dispatch("limited"),
        locked.dispatch("locked"),
    ]
    job.options(order_key="k").dispatch("first")
    held.append(job.options(order_key="k").dispatch("ordered"))
    job.options(concurrency_limit=1).dispatch("same group")
    locked.dispatch("same lock")
    assert app.jobs.bulk("cancel", held, connection=caller).apply() == 4
    app.queues.pause(handler="other", connection=caller)
    assert not app.queues.resume(handler="job", connection=caller)
    job.dispatch("new")
    with serving(app):
        eventually(lambda: sorted(ran) == ["first", "new", "parent", "same group", "same lock"])
        caller.rollback()
        eventually(lambda: len(ran) == 9)


def test_a_unique_dispatch_holds_its_waiting_duplicate_back_until_the_commit(app, sql, ran, caller, flush):
    sql.insert("queue_states", queue="old")
    index = app.job(
        lambda: ran.append(sql.value("SELECT queue FROM queuety_queue_states")), name="index", unique=True
    )
    waiting = index.dispatch()
    caller.commit()
    caller.query("UPDATE queuety_queue_states SET queue = 'new'")
    assert index.options(connection=caller).dispatch() == waiting
    assert "An open transaction holds it back" in app.jobs.explain(waiting)
    assert flush() == 0
    caller.commit()
    assert (flush(), ran) == (1, ["new"])


def test_a_signal_counts_only_if_it_commits(app, ran, caller, flush, database):
    flow = (
        app.workflow("w")
        .wait_for_signal("paid")
        .then(app.step(lambda state: ran.append(state), name="charge"))
    )
    run = flow.dispatch()
    app.workflows.signal(run, "paid", {"by": "nobody"}, connection=caller)
    caller.rollback()
    assert (flush(), app.workflows.get(run).status) == (0, "waiting")
    for each in run, flow.dispatch(connection=caller):
        app.workflows.signal(each, "paid", {"by": "☕"}, connection=caller)
        app.workflows.signal(each, "paid", {"by": "a repeat"}, connection=caller)
        with pytest.raises(QueuetyError, match="never waits for pad"):
            app.workflows.signal(each, "pad", connection=caller)
    caller.commit()
    assert database.run(BacklogReader(["default"]).read).chores_due
    assert (flush(), ran) == (2, [{"by": "☕"}] * 2)


def test_what_is_committed_for_a_run_holds_before_the_relay_comes_to_it(
    app, ran, caller, flush, pass_time, monkeypatch
):
    monkeypatch.setattr("queuety.jobs.relay.Relay.step", lambda _: False)
    step = app.step(lambda state: ran.append(state["n"]), name="step")
    timed = app.workflow("w").wait_for_signal("go", timeout=60).then(step).dispatch({"n": "in time"})
    cancelled = app.workflow("w").then(step).dispatch({"n": "cancelled"})
    app.workflows.signal(timed, "go", connection=caller)
    app.workflows.cancel(cancelled, connection=caller)
    assert flush() == 0
    with pytest.raises(QueuetyError, match="is cancelled"):
        app.workflows.signal(cancelled, "go", connection=caller)
    caller.commit()
    pass_time(60)
    flush()
    monkeypatch.undo()
    assert (ran, [app.workflows.get(run).status for run in (timed, cancelled)]) == (
        ["in time"],
        ["completed", "cancelled"],
    )


@pytest.mark.parametrize("cancel_ends_first", [False, True])
def test_a_cancelled_batch_runs_no_member_that_was_added_meanwhile(
    app, job, ran, sql, caller, flush, cancel_ends_first
):
    batch = app.batch("b")
    batch.add(job)
    batch_id = batch.dispatch()
    with sql.connect() as adder:
        app.batches.add(batch_id, job, connection=adder)
        assert app.batches.cancel(batch_id, connection=caller) == 1
        for connection in (caller, adder) if cancel_ends_first else (adder, caller):
            connection.commit()
            connection is caller and flush()
    flush()
    assert (ran, app.batches.get(batch_id).cancelled, app.batches.get(batch_id).status) == (
        [],
        2,
        "cancelled",
    )


def test_a_member_that_came_late_to_a_cancelled_batch_can_be_retried(app, job, ran, caller, flush):
    batch = app.batch("b")
    batch.add(job)
    late = app.batches.add(batch_id := batch.dispatch(), job, {"n": "late"}, connection=caller)
    app.batches.cancel(batch_id)
    caller.commit()
    assert (app.jobs.retry(late), flush(), ran) == (True, 1, ["late"])


def test_a_burial_keeps_its_hook_if_the_next_transaction_deletes_the_job(app, ran, caller, flush):
    job_id = app.job(lambda: None, name="hooked", failed=lambda error: ran.append("failed")).dispatch()
    app.jobs.bulk("bury", [job_id], connection=caller).apply()
    caller.commit()
    app.jobs.delete(job_id, connection=caller)
    caller.commit()
    assert (flush(), ran) == (1, ["failed"])


def test_a_step_that_is_held_does_not_hold_up_the_relay(app, job, ran, sql, caller, flush):
    step = app.step(lambda state: None, name="step")
    app.workflow("w").parallel(step, step).dispatch()
    steps, (first, _) = (
        [each.id for each in app.jobs.list()],
        [job.options(order_key="k").dispatch(n) for n in (1, 2)],
    )
    app.jobs.bulk("bury", steps).apply()
    assert app.jobs.retry(steps[0], connection=caller)
    with sql.connect() as other:
        assert app.jobs.retry(steps[1], connection=other) and app.jobs.cancel(first, connection=other)
        other.commit()
    assert (flush(), ran) == (1, [2])


def test_a_pause_of_a_handler_can_be_undone_in_its_own_transaction(app, job, caller, flush):
    job.dispatch()
    app.queues.pause(handler="job")
    assert app.queues.resume(handler="job", connection=caller)
    app.queues.pause("default", handler="job", connection=caller)
    assert app.queues.resume("default", handler="job", connection=caller)
    assert flush() == 0
    caller.commit()
    assert flush() == 1


def test_the_dashboard_and_the_commands_do_not_use_the_apps_connection(site, sql):
    session = Session(sqlalchemy.create_engine(sql.url.replace("mysql:", "mysql+pymysql:")))
    app = Queuety(database_url=sql.url, connection=lambda: session)
    first, second = (site.dispatch("task") for _ in range(2))
    visitor(create_app(app, authorize=lambda request: "admin")).act(f"/jobs/{first}/cancel")
    site.define("""
        import pymysql

        def connect():
            names = "host", "port", "user", "password", "database"
            return pymysql.connect(**{name: getattr(app._database.address, name) for name in names})

        joining = queuety.Queuety(connection=connect)
    """)
    site.run("cancel", str(second), app="site_jobs:joining")
    site.run("dispatch", "task", app="site_jobs:joining")
    assert sql.column("SELECT status FROM queuety_jobs ORDER BY id") == ["failed", "failed", "pending"]
    app._database.close()


@pytest.fixture
def no_relay(monkeypatch):
    """Until the test calls it, as in the moment after a commit."""
    monkeypatch.setattr("queuety.jobs.relay.Relay.step", lambda _: False)
    return monkeypatch.undo


def test_a_signal_cannot_move_a_run_that_an_open_transaction_has_cancelled(app, ran, sql, caller, flush):
    flow = app.workflow("w").wait_for_signal("go", timeout=3600).then(app.step(ran.append, name="charge"))
    app.workflows.cancel(run := flow.dispatch(), connection=caller)
    with sql.connect() as other:
        app.workflows.signal(run, "go", connection=other)
        other.commit()
    assert flush() == 0
    caller.commit()
    assert (flush(), app.workflows.get(run).status) == (0, "cancelled")


def test_a_run_that_is_held_does_not_hold_up_the_relay(app, job, ran, caller, flush, no_relay):
    run = app.workflow("w").then(app.step(lambda state: None, name="step")).dispatch()
    (step,), (first, _) = app.jobs.list(), [job.options(order_key="k").dispatch(n) for n in (1, 2)]
    app.jobs.bulk("cancel", [step.id, first], connection=caller).apply()
    caller.commit()
    app.workflows.cancel(run, connection=caller)
    no_relay()
    assert (flush(), ran) == (1, [2])


def test_a_run_and_its_step_give_no_false_answer_in_one_transaction(app, caller):
    run = app.workflow("w").then(app.step(lambda state: None, name="step")).dispatch()
    step = buried(app, app.jobs.list()[0].id)
    app.workflows.retry(run, connection=caller)
    with pytest.raises(QueuetyError, match="is being retried"):
        app.jobs.cancel(step, connection=caller)
    caller.rollback()
    app.workflows.cancel(run, connection=caller)
    assert not app.jobs.retry(step, connection=caller)


def test_a_batch_is_counted_in_the_transaction_that_changes_it(app, job, ran, caller, flush, no_relay):
    batch = app.batch("b", on_finish=app.job(lambda batch_id: ran.append("finish"), name="finish"))
    batch.add_many(job, [{"n": 1}, {"n": 2}])
    batch_id = batch.dispatch()
    second, first = (each.id for each in app.jobs.list())
    assert app.jobs.retry(buried(app, first), connection=caller)
    assert [
        app.batches.cancel(batch_id, connection=caller),
        app.batches.retry(batch_id, connection=caller),
    ] == [2, 2]
    app.batches.add(batch_id, job, {"n": 3}, connection=caller)
    caller.commit()
    assert app.jobs.cancel(second)
    assert (app.batches.get(batch_id).pending, app.batches.get(batch_id).finish_job) == (2, None)
    no_relay()
    flush()
    assert (sorted(ran[:2]), ran[2:], app.batches.get(batch_id).completed) == ([1, 3], ["finish"], 2)


def test_a_retry_keeps_its_place_ahead_of_a_later_dispatch(app, job, ran, caller, flush):
    assert app.jobs.retry(buried(app, job.options(order_key="k").dispatch(1)), connection=caller)
    caller.commit()
    job.options(order_key="k").dispatch(2)
    assert (flush(), ran) == (2, [1, 2])


def test_a_running_job_that_is_cancelled_and_retried_has_its_time_to_stop_from_the_commit(
    app, job, ran, sql, caller, flush
):
    job_id = sql.insert(
        handler="job",
        status="processing",
        attempts=1,
        claim_attempt=1,
        claim_token=1,
        claimed_at="2020-01-01",
    )
    assert app.jobs.cancel(job_id, connection=caller)
    assert app.jobs.retry(job_id, connection=caller)
    caller.commit()
    left = "SELECT TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(6), held_until) FROM queuety_stopping_jobs"
    assert sql.column(left) == [None], "however long the transaction was open"
    assert (flush(), ran) == (0, [])
    assert 0 < sql.value(left) <= 8


@pytest.mark.parametrize("verb", ["cancel", "delete"])
def test_a_change_that_another_transaction_rolls_back_misleads_no_call(app, job, sql, caller, verb):
    ids = [job.options(tags=["t"]).dispatch() for _ in range(3)]
    for call, expected in (
        (lambda: app.jobs.bulk("cancel", tag="t", connection=caller).apply(), 3),
        (lambda: app.jobs.bulk("cancel", ids, connection=caller).apply(), 3),
        (lambda: app.jobs.cancel(ids[0], connection=caller), True),
    ):
        with sql.connect() as other, ThreadPoolExecutor() as thread:
            getattr(app.jobs, verb)(ids[0], connection=other)
            answer = thread.submit(call)
            throughout(0.1, lambda: not answer.done())  # noqa: B023
            other.rollback()
            assert answer.result() == expected
        caller.rollback()


def test_a_duplicate_that_is_held_back_lasts_as_long_as_the_new_job(app, job, caller, flush, pass_time):
    waiting = job.options(unique="k", expires=30).dispatch()
    assert job.options(unique="k", expires=600, connection=caller).dispatch() == waiting
    caller.commit()
    pass_time(60)
    assert flush() == 1


def test_resuming_a_queue_that_is_not_paused_locks_nothing(app, caller):
    assert not app.queues.resume("a", connection=caller)
    app.queues.pause("b")
