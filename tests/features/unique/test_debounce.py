from concurrent.futures import ThreadPoolExecutor

import pytest

from queuety import JobCancelled
from queuety.features.unique.sql import keys
from support.waiting import eventually, throughout
from tests.harness.schedules import start_ticking


@pytest.fixture
def edit(note):
    return note.options(unique="k", debounce=100)


def test_each_dispatch_replaces_the_payload_and_puts_the_start_off_up_to_the_most(
    app, edit, flush, ran, sql, pass_time
):
    job_id = edit.options(debounce_max=250).dispatch("first")
    assert "It is debounced" in app.jobs.explain(job_id)
    waits = []
    for number in range(4):
        pass_time(70)
        assert edit.options(metadata={"edit": number}).dispatch(f"edit {number}") == job_id
        waits.append(sql.due_in(job_id))
    assert waits == pytest.approx([100, 100, 40, -30], abs=5)
    assert app.jobs.get(job_id).metadata == {"edit": 3}
    flush()
    assert ran == ["edit 3"]


def test_the_most_is_ten_times_the_debounce(edit, sql, pass_time):
    job_id = edit.dispatch()
    pass_time(950)
    edit.dispatch()
    assert sql.due_in(job_id) == pytest.approx(50, abs=5)


def test_a_dispatch_that_finds_the_job_running_makes_a_new_one(app, flush, ran):
    @app.job(unique="k", debounce=0)
    def reindex(version: int) -> None:
        if version == 1:
            with ThreadPoolExecutor() as elsewhere:
                list(elsewhere.map(reindex.dispatch, [2]))
            reindex.dispatch(3)
        ran.append(version)

    reindex.dispatch(1)
    flush()
    assert ran == [1, 3]


def test_a_new_payload_for_a_job_that_has_failed_gets_all_attempts_and_no_backoff(app, note, flush, ran):
    edit = note.options(unique="k", debounce=0, max_attempts=2)
    job_id = edit.dispatch("bad", fail=True)
    flush()
    assert edit.dispatch("good") == job_id
    assert (app.jobs.get(job_id).attempts, app.jobs.get(job_id).error) == (0, None)
    flush()
    assert ran == ["bad", "good"]


def test_each_dispatch_renews_the_expiry(app, edit, flush, ran, pass_time):
    for text in ("first", "second", "third"):
        edit.options(expires=150).dispatch(text)
        pass_time(90)
        flush()
    pass_time(20)
    flush()
    assert ran == ["third"]


def test_dispatch_many_keeps_the_last_payload_of_each_key(app, flush, ran, caller):
    job = app.job(lambda key, n: ran.append((key, n)), name="job", unique=lambda key: key, debounce=0)
    app.dispatch_many(job, [{"key": n % 2, "n": n} for n in range(4)])
    app.dispatch_many(job, [{"key": n % 3, "n": n} for n in range(4, 9)], connection=(connection := caller()))
    connection.commit()
    flush()
    assert ran == [(0, 6), (1, 7), (2, 8)]


def test_a_replacement_counts_only_once_it_is_committed_and_holds_up_no_worker(note, flush, ran, caller):
    edit = note.options(unique="k", debounce=0)
    edit.dispatch("kept")
    note.dispatch("other")
    edit.options(connection=(connection := caller())).dispatch("rolled back")
    flush()
    assert ran == ["other"]
    connection.rollback()
    flush()
    assert ran == ["other", "kept"]


def test_a_caller_with_an_old_snapshot_leaves_a_running_job_alone(site, sql, caller):
    first = site.dispatch("task", {"until": "go"}, unique="k", debounce=0)
    (connection := caller()).query("SELECT * FROM queuety_jobs")
    site.pool(1)
    site.await_notes("start")

    assert site.dispatch("task", {"tag": "last"}, unique="k", debounce=0, connection=connection) != first

    site.release()
    eventually(lambda: sql.state(first) == ("completed", 1))
    connection.commit()
    site.await_notes("end", tag="last")


def test_a_job_that_dispatches_keep_from_starting_is_left_to_the_worker(app, note, flush, ran, sql, database):
    edit = note.options(unique="k", debounce=0)
    first = edit.dispatch("first")

    def dispatch_under_way(db):
        keys.lock(db, [sql.job(first)["payload_hash"]])
        flush()

    database.transact(dispatch_under_way)
    assert ran == []
    assert edit.dispatch("second") != first
    flush()
    assert ran == ["first", "second"]


def test_many_dispatchers_on_one_key_get_no_error_and_the_last_payload_runs(site, sql):
    site.pool(2)
    options = {"unique": "k", "debounce": 0.01, "order_key": "k"}

    def dispatch(number):
        with sql.connect() as connection:
            for _ in range(25):
                site.dispatch(
                    "task", {"tag": number}, connection=connection if number % 2 else None, **options
                )
                connection.commit()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(dispatch, range(6)))
    site.dispatch("task", {"tag": "last"}, **options)
    eventually(lambda: sql.count("status <> 'completed'") == 0)
    assert site.notes("end")[-1]["tag"] == "last"
    assert site.most_at_once() == 1


def test_an_update_does_not_overtake_later_jobs_of_its_order_key(note, flush, ran, caller):
    for connection in (None, caller()):
        event = note.options(order_key="k", connection=connection)
        edit = event.options(unique="k", debounce=0)
        for job, text in ((edit, "set 1"), (event, "delete"), (edit, "set 2"), (edit, "set 3")):
            job.dispatch(text)
        if connection:
            connection.commit()
        flush()
    assert ran == ["set 1", "delete", "set 3"] * 2


def waiting_for_locks(sql):
    return sql.value(
        "SELECT COUNT(*) FROM information_schema.processlist"
        " WHERE db = %s AND id <> CONNECTION_ID() AND info IS NOT NULL",
        sql.name,
    )


def test_callers_who_wait_for_a_new_key_that_is_rolled_back_do_not_deadlock(edit, caller, sql):
    def dispatch(connection):
        job_id = edit.options(connection=connection).dispatch()
        connection.commit()
        return job_id

    edit.options(connection=(first := caller())).dispatch()
    with ThreadPoolExecutor() as threads:
        ids = threads.map(dispatch, [caller(), caller()])
        eventually(lambda: waiting_for_locks(sql) == 2)
        first.rollback()
        assert len(set(ids)) == 1


def test_bulk_dispatches_in_any_order_do_not_deadlock(app, caller, sql):
    job = app.job(lambda key: None, name="job", unique=lambda key: key, debounce=100)

    def dispatch(connection, step):
        app.dispatch_many(job, [{"key": key} for key in range(30)[::step]], connection=connection)
        connection.commit()

    with ThreadPoolExecutor() as threads:
        list(threads.map(dispatch, [caller() for _ in range(4)], [1, -1] * 2))
    assert sql.count() == 30


def test_a_schedule_does_not_wait_for_a_callers_key(app, caller, sql):
    job = app.job(lambda: None, name="job", unique="k", debounce=0)
    app.schedule(job, every=3600)
    tick = start_ticking(app)
    sql.rows("UPDATE queuety_timetable SET next_at = '2020-01-01'")
    job.options(connection=(connection := caller())).dispatch()
    tick()
    connection.rollback()
    assert sql.count() == 0
    tick()
    assert sql.count() == 1


def test_a_bulk_action_holds_no_row_while_it_waits_for_a_replacement(app, note, edit, caller, sql):
    other, debounced = note.dispatch(), edit.dispatch()
    edit.options(connection=(connection := caller())).dispatch()
    with ThreadPoolExecutor() as threads:
        cancelled = threads.submit(app.jobs.bulk("cancel", [other, debounced]).apply)
        eventually(lambda: app.jobs.get(other).status == "cancelled", timeout=8)
        connection.commit()
        assert cancelled.result() == 2


@pytest.mark.parametrize("order_key", [None, "product"])
@pytest.mark.parametrize("fails", [False, True])
def test_runs_of_a_key_never_overlap_and_a_superseded_one_is_not_retried(app, make_app, order_key, fails):
    events = []

    @app.job(unique=lambda: "product", debounce=0, backoff=[0], order_key=order_key, aliases=["old_name"])
    def save(version: int):
        events.append(("start", version))
        if version == 1:
            save.dispatch(2)
            throughout(0.3, lambda: len(events) == 1)
            assert not fails
        events.append(("saved", version))

    first = make_app().dispatch("old_name", {"version": 1}, unique="product", debounce=0, order_key=order_key)
    assert app.worker(concurrency=3).flush() == 2
    assert events == [("start", 1), *[("saved", 1)] * (not fails), ("start", 2), ("saved", 2)]
    if fails:
        assert (app.jobs.get(first).status, app.jobs.retry(first)) == ("cancelled", False)
        assert "superseded" in app.jobs.explain(first)


def test_a_buried_update_cannot_be_retried_over_a_later_one(app, flush):
    save = app.job(lambda version: 1 / version, name="save", unique="product", debounce=0, max_attempts=1)
    buried = save.dispatch(0)
    assert (flush(), flush(), app.jobs.retry(buried), flush(), flush()) == (1, 0, True, 1, 0)
    save.dispatch(1)
    assert (flush(), app.jobs.retry(buried), app.jobs.bulk("retry", status="buried").count) == (1, False, 0)


@pytest.mark.parametrize("how", ["cancelled", "with a dependant", "before the commit"])
def test_no_retry_puts_an_old_payload_over_a_newer(app, sql, flush, caller, how):
    saved, connection = [], caller()

    @app.job(unique="k", debounce=0, max_attempts=1)
    def save(version: int):
        if version == 1:
            save.options(connection=connection, debounce=100).dispatch(2)
            if how != "before the commit":
                connection.commit()
            raise JobCancelled if how == "cancelled" else RuntimeError
        saved.append(version)

    first = save.dispatch(1)
    if how == "with a dependant":
        app.dispatch("other", after=first)
    flush()
    connection.commit()
    assert not app.jobs.retry(first)
    app.jobs.cancel(sql.value("SELECT MAX(id) FROM queuety_jobs"))
    save.dispatch(3)
    flush()
    sql.rows("DELETE FROM queuety_unique_keys")  # as maintenance does
    assert (saved, app.jobs.retry(first)) == ([3], False)


def test_a_job_that_waits_for_a_superseded_one_is_not_told_to_retry_it(app, flush):
    save = app.job(lambda version: 1 / version, name="save", unique="product", debounce=0, max_attempts=1)
    waiter = app.dispatch("other", after=(buried := save.dispatch(0)))
    flush()
    assert f"`queuety retry {buried}`" in app.jobs.explain(waiter)
    save.dispatch(1)
    assert app.jobs.explain(waiter) == (
        f"It waits for job {buried}, which is buried and has been superseded by a later dispatch of its key;"
        " cancel this one, and dispatch it again."
    )
