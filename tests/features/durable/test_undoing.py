import pytest

from queuety import Bury, current_job
from queuety.operations import Operations


@pytest.fixture
def order(app, refund, ran):
    @app.job(max_attempts=1)
    def order() -> None:
        job = current_job()
        for name in "ba":
            job.once(name, lambda: (ran.append(f"charge {name}"), name)[1], undo=refund)  # noqa: B023
        job.once("mail", lambda: ran.append("mail"))
        if job.wait_for("end") == "fail" and "mended" not in ran:
            raise ValueError

    return order


CHARGED, REFUNDED = ["charge b", "charge a", "mail"], ["refund a", "refund b"]


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize("verb", ["cancel", "bury", "delete"])
def test_steps_are_undone_last_first_however_the_job_is_ended(
    app, flush, order, ran, caller, verb, is_joined, slots, leftovers
):
    job_id = order.dispatch()
    flush()
    app.jobs.bulk(verb, [job_id], connection=(connection := caller() if is_joined else None)).apply()
    if connection:
        connection.commit()
    Operations(app).purge(0, None)
    assert slots() == 1
    flush(concurrency=3)
    assert ran == CHARGED + REFUNDED
    app.jobs.bulk("delete", handler="order").apply()
    flush()
    assert (ran, leftovers()) == (CHARGED + REFUNDED, [])


def test_a_retry_waits_for_the_undoing_and_then_does_those_steps_again(app, flush, order, ran, status):
    job_id = order.dispatch()
    app.jobs.signal(job_id, "end", "fail")
    ran.append("break a")
    flush()
    stuck, behind = (step.child_id for step in app.jobs.get(job_id).steps if step.kind == "undo")
    assert (status(stuck), status(behind), app.jobs.get(job_id).once) == ("buried", "pending", {"mail": None})
    assert f"undoing of step a by job {stuck}, which is buried" in app.jobs.explain(job_id)

    ran[:] = ["mended"]
    app.jobs.retry(job_id)
    flush()
    assert app.jobs.explain(job_id).startswith(
        "It has been retried, and first waits for the undoing of step a"
    )
    app.jobs.retry(stuck)
    flush()
    assert (ran, status(job_id)) == (["mended", *REFUNDED, "charge b", "charge a"], "completed")


def test_a_job_that_completes_or_has_attempts_left_undoes_nothing(app, flush, refund, ran):
    @app.job(backoff=[0])
    def flaky() -> None:
        current_job().once("charge", lambda: "a", undo=refund)
        assert current_job().attempt == 3

    job_id = flaky.dispatch()
    assert flush() == 3
    app.jobs.delete(job_id)
    assert (flush(), ran) == (0, [])


def test_a_step_that_is_done_again_has_a_new_idempotency_key_and_others_keep_theirs(app, flush, refund):
    keys = {"charge": [], "ship": [], "outside": []}

    @app.job(max_attempts=1)
    def order() -> None:
        job = current_job()
        keys["outside"].append(job.idempotency_key)
        job.once("charge", lambda: keys["charge"].append(job.idempotency_key) or "a", undo=refund)
        job.once("ship", lambda: keys["ship"].append(job.idempotency_key) or 1 / 0)

    job_id = order.dispatch()
    for _ in range(3):
        flush()
        app.jobs.retry(job_id)
    assert {name: len(set(each)) for name, each in keys.items()} == {"charge": 3, "ship": 1, "outside": 3}


def test_a_child_is_retried_only_after_the_step_before_it_and_gets_its_new_value(
    app, flush, refund, ran, sql
):
    @app.job(max_attempts=1)
    def ship(charge: str) -> None:
        ran.append(f"ship {charge}")
        assert charge == "3"

    @app.job
    def order() -> None:
        job = current_job()
        job.call("ship", ship, job.once("charge", lambda: str(len(ran) + 1), undo=refund))

    job_id = order.dispatch()
    flush()
    assert f"was called for job {job_id}, which has undone its steps" in app.jobs.explain(job_id + 1)
    assert app.jobs.bulk("retry", status="buried").apply() == 1
    flush()
    assert (ran, sql.count("status <> 'completed'")) == (["ship 1", "refund 1", "ship 3"], 0)


def test_a_value_that_does_not_fit_its_undo_job_buries_both_and_is_kept(app, flush, refund):
    job_id = app.job(lambda: current_job().once("charge", lambda: [7], undo=refund), name="order").dispatch()
    flush()
    undo, order = app.jobs.list()
    assert "the value of step charge does not fit its undo job" in order.error
    assert (order.status, undo.status, undo.payload, undo.parent_id) == (
        "buried",
        "buried",
        {"value": [7]},
        job_id,
    )


def test_an_undo_is_saved_and_rolled_back_with_its_step(make_app, books, sql, ran):
    app, connection = make_app(transaction=books.transaction()), sql.connect()
    undo = app.job(lambda value: ran.append(value) or object(), name="undo")

    @app.job
    def order() -> None:
        job = current_job()
        job.once("atomic", lambda: "atomic", atomic=True, undo=undo)
        for name, end in (
            ("committed", connection.commit),
            ("rolled back", connection.rollback),
            ("open", list),
        ):
            job.once(name, lambda: name, connection=connection, undo=undo)  # noqa: B023
            end()
        raise Bury

    order.dispatch()
    app.worker().flush()
    assert ran == ["committed", "atomic"]
    connection.commit()  # as a pod does that was frozen
    connection.close()
    app.worker().flush()
    assert (ran, sql.count("status = 'completed'")) == (["committed", "atomic", "open"], 3)


def test_steps_that_were_rolled_back_and_repeated_are_undone_in_order_and_no_undo_expires(
    app, flush, refund, ran, sql, pass_time
):
    connection, undo = sql.connect(), refund.options(expires=60)

    @app.job
    def order() -> None:
        job = current_job()
        for names, end in [("abcde", connection.rollback), ("ab", connection.commit)] * (not ran):
            for name in names:
                job.once(name, lambda: name, connection=connection, undo=undo)  # noqa: B023
            end()
        ran.append("top")
        job.sleep("s", 1)
        job.once("z", lambda: "z", undo=undo)
        job.wait_for("never")

    job_id = order.dispatch()
    for _ in "12":
        flush()
        pass_time(2)
    app.jobs.cancel(job_id)
    pass_time(120)
    flush()
    connection.close()
    assert ran == ["top", "top", "refund z", "refund b", "refund a"]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_no_child_is_retried_once_its_parent_is_undone(app, flush, refund, double, ran, is_deleted):
    middle = app.job(lambda: current_job().call("ship", double, 1), name="middle")

    @app.job
    def order() -> None:
        current_job().once("charge", lambda: "a", undo=refund)
        current_job().call_many("all", middle, [{}], return_exceptions=True)
        raise Bury

    ran.append(1)
    job_id = order.dispatch()
    flush()
    if is_deleted:
        app.jobs.delete(job_id)
    assert [app.jobs.retry(job.id) for job in app.jobs.list(status="buried")[:2]] == [False, False]
