import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from queuety import NotFound, PayloadError, QueuetyError, UsageError, current_job
from queuety.features.durable import model, signals
from queuety.middleware import UniqueJob
from queuety.scaling.backlog import BacklogReader


@pytest.fixture
def approval(app, ran):
    @app.job(store_result=True, max_attempts=1)
    def approval(timeout: float | None = None):
        ran.append("top")
        try:
            answer = current_job().wait_for("ok", timeout)
        except TimeoutError:
            answer = "late"
        current_job().sleep("after", 0)
        return answer

    return approval


def test_a_sleep_holds_no_slot_uses_no_attempt_and_wakes_a_pool_ahead_of_its_end(
    app, flush, sql, ran, status, slots, pass_time, database, leftovers
):
    @app.job(max_attempts=1)
    def trial() -> None:
        job = current_job()
        job.once("welcome", lambda: ran.append("welcome"))
        job.sleep("trial", timedelta(days=14))
        job.sleep("long past", datetime(2000, 1, 1, tzinfo=UTC))
        job.sleep("until", datetime.now(UTC) + timedelta(days=1))
        ran.append(job.attempt)

    job_id = trial.dispatch()
    flush()
    assert (status(job_id), sql.state(job_id), sql.logs(job_id), slots()) == (
        "waiting",
        ("pending", 0),
        [],
        0,
    )
    assert app.jobs.explain(job_id).startswith("It sleeps at step trial for another 13d23h, until 20")
    assert not app.jobs.retry(job_id)
    assert app.jobs.bulk("retry", status="pending").count == 0

    pass_time(14 * 86400 - 20)
    assert database.run(lambda db: BacklogReader(["default"]).read(db, lead=30)).upcoming
    assert flush() == 0
    pass_time(20)
    flush()
    assert [(step.name, step.kind, step.status) for step in app.jobs.get(job_id).steps] == [
        ("welcome", "once", "done"),
        ("trial", "sleep", "done"),
        ("long past", "sleep", "done"),
        ("until", "sleep", "waiting"),
    ]
    pass_time(86400)
    flush()
    assert (ran, status(job_id), leftovers()) == (["welcome", 1], "completed", [])


def test_the_first_signal_of_a_name_counts_whether_it_comes_before_or_after_the_wait(
    app, flush, approval, status, slots, ran
):
    early, late = approval.dispatch(), approval.dispatch()
    assert [app.jobs.signal(early, "ok", each) for each in ((1, Decimal("2.5")), "second")] == [True, False]
    assert [step.status for step in app.jobs.get(early).steps] == ["early"]
    flush()
    assert app.jobs.result(early) == (1, Decimal("2.5"))
    assert app.jobs.explain(late) == (
        f"It waits for the signal ok with no timeout; `queuety signal {late} ok` sends it."
    )
    for other in ("OK", "ók", "after"):
        assert app.jobs.signal(late, other)
    assert (status(late), slots(), [job.id for job in app.jobs.list(status="waiting")]) == (
        "waiting",
        0,
        [late],
    )

    assert app.jobs.signal(late, " ok ")
    assert (slots(), app.jobs.list(status="waiting")) == (1, [])
    flush()
    assert (app.jobs.result(late), ran, app.jobs.signal(late, "more")) == (None, ["top"] * 3, False)
    with pytest.raises(NotFound):
        app.jobs.signal(late + 1, "ok")


def test_of_a_signal_and_a_timeout_the_first_wins_though_no_worker_has_looked(
    app, flush, approval, pass_time
):
    in_time, too_late = approval.dispatch(60), approval.dispatch(60)
    flush()
    assert app.jobs.signal(in_time, "ok", "yes")
    pass_time(61)
    assert not app.jobs.signal(too_late, "ok", "yes")
    flush()
    assert [app.jobs.result(each) for each in (in_time, too_late)] == ["yes", "late"]


def test_of_many_who_signal_at_once_one_is_told_that_it_has_delivered(app, flush, approval):
    job_id = approval.dispatch()
    flush()
    with ThreadPoolExecutor(6) as pool:
        told = list(pool.map(lambda n: app.jobs.signal(job_id, "ok", n), range(6)))
    flush()
    assert [n for n in range(6) if told[n]] == [app.jobs.result(job_id)]


def test_a_signal_that_comes_while_the_job_is_leaving_to_wait_is_not_missed(app, flush):
    @app.job(store_result=True)
    def leaving():
        try:
            return current_job().wait_for("ok")
        finally:
            app.jobs.signal(current_job().id, "ok", "just now")

    job_id = leaving.dispatch()
    flush()
    assert app.jobs.result(job_id, 0) == "just now"


def test_a_signal_in_the_apps_transaction_counts_only_if_that_commits(
    app, flush, approval, caller, status, note, pass_time
):
    job_id = approval.dispatch(60)
    flush()
    rolled_back, committed = caller(), caller()
    committed.query("SELECT * FROM queuety_waits")  # an old snapshot
    assert [app.jobs.signal(job_id, "ok", "no", connection=rolled_back) for _ in "12"] == [True, False]
    other = note.dispatch()
    assert (flush(), status(other)) == (1, "completed")
    rolled_back.rollback()
    assert status(job_id) == "waiting"

    assert app.jobs.signal(job_id, "ok", "é😀", connection=committed)
    own = approval.options(connection=committed).dispatch()
    assert app.jobs.signal(own, "ok", "own", connection=committed)
    committed.commit()
    flush()
    assert [app.jobs.result(each, 0) for each in (job_id, own)] == ["é😀", "own"]


def test_an_uncaught_timeout_buries_the_job_at_once_and_a_buried_job_keeps_signals(app, flush, sql, status):
    @app.job(max_attempts=5)
    def strict(timeout: float | None) -> None:
        current_job().wait_for("ok", timeout)

    timed_out, buried = strict.dispatch(0), strict.dispatch(None)
    flush()
    assert sql.state(timed_out) == ("buried", 1)
    assert app.jobs.get(timed_out).error == "the signal ok did not come in time"

    app.jobs.bulk("bury", [buried]).apply()
    assert [step.status for step in app.jobs.get(buried).steps] == ["stopped"]
    assert app.jobs.signal(buried, "ok") and app.jobs.retry(buried)
    flush()
    assert status(buried) == "completed"


def test_a_waiting_job_keeps_its_keys_and_outlasts_its_expiry_unwatched(
    app, flush, approval, note, ran, status, pass_time, sql
):
    options = approval.options(unique=True, order_key="k", expires=60)
    job_id = options.dispatch()
    flush()
    behind = note.options(order_key="k").dispatch("behind")
    pass_time(3600)
    flush()
    assert (options.dispatch(), status(behind), sql.rows("SELECT 1 FROM queuety_expiries")) == (
        job_id,
        "pending",
        [],
    )
    app.jobs.signal(job_id, "ok")
    flush()
    assert (status(job_id), ran) == ("completed", ["top", "top", "behind"])


def test_a_job_that_fails_after_a_wait_and_past_its_expiry_expires_and_is_undone(
    app, flush, refund, ran, pass_time, status
):
    @app.job(expires=60, backoff=[0])
    def late() -> None:
        current_job().once("charge", lambda: "a", undo=refund)
        current_job().sleep("s", 100)
        raise ValueError

    job_id = late.dispatch()
    for _ in range(4):
        flush()
        pass_time(70)
    assert (status(job_id), ran) == ("cancelled", ["refund a"])


def test_a_job_that_wakes_is_not_skipped_for_a_lock_that_it_let_go_of(app, flush, sql, status):
    @app.job(middleware=[UniqueJob(when_blocked="skip")])
    def single() -> None:
        current_job().wait_for("ok")

    job_id = single.dispatch()
    flush()
    assert not sql.rows("SELECT 1 FROM queuety_locks")
    sql.insert("locks", lock_key="single", owner="php", expires_at="2099-01-01")
    app.jobs.signal(job_id, "ok")
    flush()
    assert status(job_id) == "pending"


def test_no_step_begins_on_the_way_out_and_swallowing_the_wait_does_not_end_it(app, flush, ran, status):
    @app.job
    def careless() -> None:
        job = current_job()
        try:
            with suppress(BaseException):
                job.wait_for("ok")
        finally:
            with suppress(BaseException):
                job.once("charge", lambda: ran.append("charge"))

    job_id = careless.dispatch()
    flush()
    assert (status(job_id), ran) == ("waiting", [])
    app.jobs.signal(job_id, "ok")
    flush()
    assert (status(job_id), ran) == ("completed", ["charge"])


def test_threads_of_one_job_wait_side_by_side(app, flush, double):
    @app.job(store_result=True)
    def threaded():
        job, both = current_job(), threading.Barrier(2)
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda n: (both.wait(), job.call(f"c{n}", double, n))[1], (1, 2)))

    job_id = threaded.dispatch()
    flush()
    assert app.jobs.result(job_id, 0) == [2, 4]


def test_a_release_may_add_and_reorder_steps_but_not_change_the_kind_of_one(make_app, ran):
    def release(body):
        app = make_app()
        app.job(lambda: body(current_job()), name="flow", max_attempts=1)
        return app

    old = release(lambda job: [job.wait_for("a"), job.wait_for("b")])
    job_id = old.dispatch("flow")
    old.jobs.signal(job_id, "a", 1)
    old.worker().flush()
    old.jobs.signal(job_id, "b", 2)

    release(lambda job: job.once("a", list)).worker().flush()
    assert "the name a is used for both wait_for() and once()" in old.jobs.get(job_id).error
    old.jobs.retry(job_id)
    release(
        lambda job: ran.extend([job.wait_for("b"), job.once("new", list), job.wait_for("a")])
    ).worker().flush()
    assert ran == [2, [], 1]


def test_each_misuse_gets_a_clear_error_and_keeps_the_steps_so_far(make_app, books, sql, monkeypatch):
    monkeypatch.setattr(model, "MAX_WAITS", 5)
    connection = sql.connect()
    app = make_app(transaction=books.transaction(), connection=lambda: connection)
    child = app.job(lambda n=0: n, name="child")
    bad = {
        "used for both once() and sleep()": lambda job: job.sleep("kept", 0),
        "used for both sleep() and call()": lambda job: (job.sleep("s", 0), job.call("s", child)),
        "come to step s again": lambda job: [job.sleep("s", 0) for _ in "12"],
        "in a loop give each its own name": lambda job: [
            job.call_many("s", child, each) for each in ([], [{}])
        ],
        "cannot wait inside a transaction": lambda job: (connection.begin(), job.sleep("s", 1)),
        "is inside step outer": lambda job: job.once("outer", lambda: job.sleep("s", 1)),
        "limit of 5 sleeps, signals and calls": lambda job: [job.sleep(f"s{n}", 0) for n in range(6)],
        "has no time zone": lambda job: job.sleep("s", datetime(2100, 1, 1)),
        "must be a length of time": lambda job: job.wait_for("s", "3 days"),
        "non-empty string": lambda job: job.sleep(5, 5),
        "cannot be unique": lambda job: job.call("s", child.options(unique=True)),
        "remove after= and connection=": lambda job: job.call("s", child.options(after=job.id)),
        "payload 2: ": lambda job: job.call_many("s", child, [{"n": 1}, {"m": 1}]),
        "so it would never start": lambda job: job.call(
            "s", child.options(order_key=str(len(job.payload["case"])))
        ),
        "cannot have an order key": lambda job: job.once("s", list, undo=child.options(order_key="k")),
        "remove its argument case": lambda job: job.once("s", pytest.fail, undo=misuse),
    }

    @app.job(max_attempts=1)
    def misuse(case: str) -> None:
        current_job().once("kept", lambda: 1)
        try:
            bad[case](current_job())
        finally:
            connection.rollback()

    @app.job(atomic=True, max_attempts=1)
    def atomic() -> None:
        books.enter(current_job().connection, "a")
        current_job().sleep("s", 1)

    ids = {
        case: misuse.options(order_key=str(len(case)), order_on_burial="continue").dispatch(case)
        for case in bad
    }
    ids["step s cannot wait inside a transaction"] = atomic.dispatch()
    connection.commit()
    app.worker().flush()
    for case, job_id in ids.items():
        assert case in (job := app.jobs.get(job_id)).error
        assert (job.status, job.once) == ("buried", {"kept": 1} if case in bad else {})
    assert (books.entries(), sql.count("handler = 'child'")) == ([], 0)
    connection.close()


def test_a_signal_past_a_limit_is_refused_and_can_be_sent_again(app, approval, monkeypatch):
    monkeypatch.setattr(signals, "MAX_BYTES_OF_SIGNALS", 100)
    monkeypatch.setattr(signals, "MAX_WAITS", 2)
    job_id = approval.dispatch()
    for data, error in (
        ("x" * 2**20, "1,048,576 bytes"),
        ("x" * 100, "100 bytes"),
        (object(), "signal's data"),
    ):
        with pytest.raises(PayloadError, match=error):
            app.jobs.signal(job_id, "ok", data)
    with pytest.raises(UsageError, match="unprintable"):
        app.jobs.signal(job_id, "o\0k")
    assert app.jobs.signal(job_id, "ok") and app.jobs.signal(job_id, "it's 100%")
    with pytest.raises(QueuetyError, match="limit of 2"):
        app.jobs.signal(job_id, "third")


def test_a_name_that_is_used_again_for_another_call_is_refused(app, flush, double):
    other = app.job(lambda n: n, name="other")

    @app.job(max_attempts=1)
    def reusing(how: str) -> None:
        job, payloads = current_job(), []
        for n, child in enumerate((double, other)):
            payloads[:] = [{"n": n}]
            job.call("c", child, 1) if how == "call" else job.call_many("c", double, payloads)

    ids = [reusing.dispatch(how) for how in ("call", "call_many")]
    flush()
    assert all("come to step c again" in app.jobs.get(job_id).error for job_id in ids)


def test_a_debounced_job_that_has_a_signal_keeps_its_payload(app, approval):
    debounced = approval.options(unique="k", debounce=60)
    app.jobs.signal(first := debounced.dispatch(1), "ok")
    assert debounced.dispatch(2) != first and app.jobs.get(first).payload == {"timeout": 1}


def test_a_step_in_finally_waits_also_where_another_thread_has_come_to_the_wait(app, flush, ran):
    def release():
        current_job().once("release", lambda: ran.append("released"))

    @app.job
    def plain() -> None:
        try:
            with ThreadPoolExecutor() as pool:
                pool.submit(current_job().wait_for, "ok").result()
        finally:
            release()

    @app.job
    async def on_loop() -> None:
        try:
            await current_job().await_for("ok")
        finally:
            await asyncio.to_thread(release)

    ids = plain.dispatch(), on_loop.dispatch()
    assert (flush(), ran) == (2, [])
    assert all(app.jobs.signal(job_id, "ok") for job_id in ids) and (flush(), ran) == (2, ["released"] * 2)


def test_a_thread_that_has_come_to_a_wait_goes_on_with_other_work_of_its_pool(app, flush, ran):
    @app.job
    def asking() -> None:
        job = current_job()
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(job.wait_for, "reply")
            pool.submit(job.once, "ask", lambda: ran.append("asked"))
        reply.result()

    asking.dispatch()
    assert (flush(), ran) == (1, ["asked"])
