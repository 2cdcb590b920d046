"""`once` and `checkpoint` commit and roll back with the app's transaction."""

import asyncio

import pytest
from sqlalchemy.orm import scoped_session

from queuety import current_job, testing
from support.waiting import eventually, throughout
from tests.features.steps.conftest import ASYNC, PLAIN
from tests.worker.test_lasting_errors import serving


def fail_at_first():
    if current_job().attempt == 1:
        raise RuntimeError("it broke")


@pytest.fixture
def joining(make_app):
    """An app whose `connection` is the last that was put in `joining.open`."""
    opened = [None]
    app = make_app(connection=lambda: opened[-1], retry_backoff=[0])
    app.open = opened
    return app


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("kind", PLAIN)
def test_steps_and_checkpoints_roll_back_with_the_attempt(joining, books, kind, given):
    @joining.job
    def job():
        with books.transaction(kind)() as connection:
            options = {"connection": connection} if given else joining.open.append(connection) or {}
            current_job().once("credit", lambda: books.enter(connection, "credit"), **options)
            for page in range(current_job().saved or 0, 10):
                books.enter(connection, page)
                current_job().checkpoint(page + 1, **options)
                page == 7 and fail_at_first()

    job.dispatch()
    assert joining.worker().flush() == 2
    assert books.entries() == ["credit", *map(str, range(10))]


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("kind", ASYNC)
def test_the_async_forms_do_so_too(joining, books, kind, given):
    @joining.job
    async def job():
        for page in range(current_job().saved or 0, 4):
            async with books.transaction(kind)() as connection:
                options = {"connection": connection} if given else joining.open.append(connection) or {}
                for _ in range(2):
                    await current_job().aonce(
                        f"fee {page}", lambda: books.enter(connection, "fee"), **options
                    )
                await books.enter(connection, page)
                await current_job().acheckpoint(page + 1, **options)
                assert current_job().saved == page + 1
                page == 2 and fail_at_first()

    job.dispatch()
    assert joining.worker(concurrency=2).flush() == 2
    assert books.entries() == [name for page in "0123" for name in ("fee", page)]


@pytest.mark.parametrize("end", ["rollback", "savepoint", "lost connection"])
def test_the_jobs_memory_rolls_back_too(app, books, sql, flush, end):
    seen = []

    @app.job(max_attempts=1)
    def job():
        now = current_job()
        now.checkpoint("before")
        with sql.connect() as connection:
            connection.query("SAVEPOINT mine")
            for _ in range(2):
                now.once("credit", lambda: books.enter(connection, "undone"), connection=connection)
            now.checkpoint("undone", connection=connection)
            seen.append(now.saved)
            if end == "lost connection":
                sql.rows("KILL %s", connection.thread_id())
                connection.connect()
            else:
                connection.query("ROLLBACK TO mine" if end == "savepoint" else "ROLLBACK")
            seen.append(now.saved)
            now.once("credit", lambda: books.enter(connection, "credit"), connection=connection)
            connection.commit()
        now.once("credit", lambda: 1 / 0)

    job.dispatch()
    flush()
    assert (seen, books.entries(), sql.count("status = 'completed'")) == (["undone", "before"], ["credit"], 1)


def test_with_no_transaction_open_a_checkpoint_is_saved_at_once(make_app, books):
    sessions = scoped_session(books.sessions)

    def outside_a_request():
        raise RuntimeError("working outside of the application's context")

    for number, connection in enumerate((lambda: sessions, outside_a_request)):
        app = make_app(connection=connection)

        @app.job(name=f"job{number}")
        def job():
            books.enter(sessions, "page")
            sessions.commit()
            current_job().checkpoint(1)
            sessions.remove()
            raise RuntimeError

        job_id = make_app().dispatch(job.name)
        app.worker().flush()
        assert app.jobs.get(job_id).saved == 1


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_a_retry_waits_for_the_transaction_that_an_attempt_left_open(make_app, books, sql, caller, end):
    app, left_open = make_app(retry_backoff=[0]), caller()

    @app.job
    def job():
        with books.transaction("db-api")() as fresh:
            connection = left_open if current_job().attempt == 1 else fresh
            current_job().once("credit", lambda: books.enter(connection, "credit"), connection=connection)
            fail_at_first()

    job_id = job.dispatch()
    with serving(app):
        eventually(lambda: sql.rows("SELECT * FROM queuety_transaction_waits"))
        eventually(lambda: f"`KILL {left_open.thread_id()}`" in app.jobs.explain(job_id))
        getattr(left_open, end)()
        eventually(lambda: sql.state(job_id) == ("completed", 2))
    assert books.entries() == ["credit"]


def test_a_retry_on_the_same_connection_does_not_wait_for_itself(make_app, books, caller):
    connection = caller()
    app = make_app(connection=lambda: connection, retry_backoff=[0])

    @app.job
    def job():
        current_job().once("credit", lambda: books.enter(connection, "credit"))
        fail_at_first()
        connection.commit()

    make_app().dispatch("job")
    assert (app.worker().flush(), books.entries()) == (2, ["credit"])


def test_a_job_that_ends_with_its_transaction_open_holds_up_no_other(app, sql, caller, flush):
    left_open = caller()
    app.job(lambda: current_job().checkpoint(1, connection=left_open), name="job").dispatch()
    app.job(lambda: current_job().checkpoint(1), name="other").dispatch()
    assert (flush(), sql.count("status = 'completed'")) == (2, 2)
    left_open.commit()
    sql.rows("UPDATE queuety_sweeps SET due_at = UTC_TIMESTAMP()")
    flush()
    assert sql.rows("SELECT * FROM queuety_checkpoints") == []


def test_a_cancelled_job_is_stopped_at_its_next_step(app, books, flush):
    @app.job
    def job():
        with books.transaction()() as session:
            current_job().checkpoint(0)
            app.jobs.cancel(current_job().id)
            current_job().once("credit", lambda: books.enter(session, "credit"), connection=session)

    job.dispatch()
    flush()
    assert books.entries() == []


def test_an_open_cancel_of_one_job_does_not_hold_up_the_checkpoints_of_another(app, sql, caller):
    may_go, done = asyncio.Event(), []

    @app.job
    async def job(n: int):
        while not may_go.is_set():
            await asyncio.sleep(0.01)
        await current_job().acheckpoint(n)
        done.append(n)

    held, _ = job.dispatch(0), job.dispatch(1)
    with serving(app, concurrency=2):
        eventually(lambda: sql.count("status = 'processing'") == 2)
        app.jobs.cancel(held, connection=(connection := caller()))
        may_go.set()
        eventually(lambda: done)
        throughout(0.2, lambda: done == [1])
        connection.rollback()
        eventually(lambda: done == [1, 0])


@pytest.mark.parametrize(("pages_each", "left_at"), [(1, 2), (10, None)])
def test_a_leaving_worker_hands_back_only_a_job_that_has_committed_a_checkpoint(
    app, books, pages_each, left_at
):
    worker = app.worker()

    @app.job
    def job():
        for start in range(current_job().saved or 0, 10, pages_each):
            with books.transaction()() as session:
                for page in range(start, start + pages_each):
                    books.enter(session, page)
                    page == 2 and worker.stop()
                    current_job().checkpoint(page + 1, connection=session)

    job_id = job.dispatch()
    worker.flush()
    assert app.jobs.get(job_id).saved == left_at
    app.worker().flush()
    assert (books.entries(), app.jobs.get(job_id).attempts) == (list(map(str, range(10))), 1)


def test_a_checkpoint_joins_an_earlier_ones_connection_only_while_that_is_uncommitted(app, books, flush):
    @app.job(max_attempts=1)
    def job():
        with books.sessions() as session:
            current_job().checkpoint(1, connection=session)
            current_job().checkpoint(2)
            session.commit()
            books.enter(session, "undone")
            current_job().checkpoint(3)
            raise RuntimeError

    job_id = job.dispatch()
    flush()
    assert app.jobs.get(job_id).saved == 3


def test_a_test_that_stops_a_job_loses_no_page(app, books):
    @app.job
    def job():
        for page in range(current_job().saved or 0, 3):
            with books.transaction()() as session:
                current_job().checkpoint(page + 1, connection=session)
                books.enter(session, page)

    kept = testing.Checkpoints()
    assert testing.run(app, job, checkpoints=kept, stopping=True).handed_back
    testing.run(app, job, checkpoints=kept)
    assert books.entries() == ["0", "1", "2"]
