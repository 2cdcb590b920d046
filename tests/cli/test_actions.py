"""retry, retry-buried, bury, delete, and pausing a handler."""

import pytest

from queuety import NotFound, QueuetyError, UsageError
from support.waiting import eventually
from tests.harness.site import is_running


def test_retry_gives_a_buried_job_all_of_its_attempts_and_a_delayed_one_its_turn(cli, app, sql):
    failing = app.job(lambda: 1 / 0, name="failing", max_attempts=2, backoff=[0]).dispatch()
    delayed = app.job(lambda: None, name="later").options(delay=3600).dispatch()
    assert app.worker().flush() == 2
    assert cli("retry", failing, delayed) == "Retried 2 jobs.\n"
    assert app.worker().flush() == 3
    with pytest.raises(QueuetyError, match="job 2 is completed"):
        cli("retry", failing, delayed)
    with pytest.raises(NotFound, match="there is no job 9"):
        cli("retry", failing, 9)
    assert sql.state(failing) == ("buried", 2)


def test_retry_buried_picks_by_queue_handler_and_time_across_pages(cli, app, sql):
    app.dispatch_many("a", [{}] * 450)
    app.dispatch("b"), app.dispatch("a", queue="mail")
    sql.rows("UPDATE queuety_jobs SET status = 'buried', failed_at = UTC_TIMESTAMP()")
    sql.insert(handler="a", status="buried", failed_at="2020-01-01")
    sql.insert(handler="a", status="buried", failed_at="2100-01-01", workflow_id=1)
    picked = ("retry-buried", "--queue=default", "--handler=a", "--since=1h")

    assert (cli(*picked, "--dry-run"), sql.count("status = 'pending'")) == ("Would retry 450 jobs.\n", 0)
    assert (cli(*picked), sql.count("status = 'pending'")) == ("Retried 450 jobs.\n", 450)
    assert cli("retry-buried") == "Retried 3 jobs.\n"


@pytest.mark.parametrize(("command", "done"), [("bury", "Buried"), ("delete", "Deleted")])
def test_a_bulk_loss_asks_first(cli, app, sql, command, done):
    app.dispatch_many("a", [{}] * 450)
    app.dispatch("b"), app.dispatch("c")
    with pytest.raises(UsageError, match="no jobs are selected"):
        cli(command, "--yes")
    with pytest.raises(UsageError, match="non-empty"):
        cli(command, "--handler=", "--since=1h", "--yes")
    for answer in ("", "n\n"):
        with pytest.raises(QueuetyError, match="nothing was changed"):
            cli(command, "--handler=a", stdin=answer)
    assert cli(command, "--queue=default", "--dry-run") == f"Would {command} 452 jobs.\n"
    assert sql.count("status = 'pending'") == 452

    assert cli(command, "--handler=a", stdin="Y\n") == f"{done} 450 jobs.\n"
    assert cli(command, "--handler=b", "--yes") == cli(command, 452) == f"{done} 1 job.\n"
    assert sql.count("status = 'pending'") == 0


def test_burying_takes_the_one_path_even_with_no_app(cli, app, sql):
    errors = []
    job_id = app.job(lambda: None, name="job", failed=lambda error: errors.append(str(error))).dispatch()
    sql.insert("webhooks", event="job.buried", url="unsent")
    cli("bury", job_id, "--reason=not needed")
    app.worker().flush()
    assert (sql.state(job_id), errors) == (("buried", 0), ["Bury: not needed"])
    assert [row["event"] for row in sql.logs(job_id)] == ["buried"]
    assert sql.count("handler = 'queuety:webhook'") == 1


def test_burying_a_running_job_stops_it_and_deleting_one_is_refused(cli, site, sql):
    site.pool(1)
    job_id = site.dispatch("task", {"until": "never"})
    (started,) = site.await_notes("start")
    with pytest.raises(QueuetyError, match="bury it first"):
        cli("delete", job_id)
    assert cli("delete", "--queue=default", "--yes") == "Deleted 0 jobs.\n"
    cli("bury", job_id)
    eventually(lambda: not is_running(started["pid"]))
    site.await_notes("failed")
    assert (sql.state(job_id), len(sql.logs(job_id))) == (("buried", 1), 1)


def test_a_step_takes_its_run_along(cli, app, sql):
    step = app.step(lambda state: {"done": True}, name="step")
    first, second, third = (app.workflow("w").then(step).dispatch() for _ in range(3))
    cli("bury", 1, 3)
    cli("delete", 2)
    assert app.workflows.get(second).error == "step step was deleted"
    app.workflows.cancel(third)
    with pytest.raises(QueuetyError, match="no longer needs"):
        cli("retry", 3)
    assert (app.workflows.get(first).status, cli("retry-buried")) == ("failed", "Retried 1 job.\n")
    app.worker().flush()
    assert app.workflows.get(first).state == {"done": True}


def test_phps_own_rows_are_left_and_its_batches_are_kept_right(cli, sql):
    batch = sql.insert("batches", total_jobs=2, pending_jobs=2, failed_job_ids="[]", options="[]")
    first, second = (sql.insert(handler="a", batch_id=batch) for _ in range(2))
    step = sql.insert(handler="a", workflow_id=1)
    with pytest.raises(QueuetyError, match="belongs to PHP Queuety"):
        cli("delete", step)
    cli("bury", first)
    cli("delete", "--handler=a", "--yes")
    assert sql.column("SELECT id FROM queuety_jobs") == [step]
    assert sql.value("SELECT failed_job_ids FROM queuety_batches WHERE finished_at") == f"[{first},{second}]"


def test_a_handler_is_paused_in_one_queue_or_in_all(cli, app, sql):
    def ran():
        for queue in ("a", "b"):
            app.dispatch("mail", queue=queue), app.dispatch("other", queue=queue)
        return app.worker().flush("a,b")

    app.job(lambda: None, name="mail"), app.job(lambda: None, name="other")
    assert (cli("pause", "a", "--handler=MAIL"), ran()) == ("Paused MAIL in a.\n", 3)
    assert (cli("pause", "--handler=mail"), ran()) == ("Paused mail.\n", 2)
    assert [queue["blocked"] for queue in cli("status", "--format=json")["queues"]] == [
        {"paused": 2},
        {"paused": 1},
    ]
    with pytest.raises(QueuetyError, match="paused in all queues"):
        cli("resume", "b", "--handler=mail")
    assert (cli("resume", "--handler=mail"), ran()) == ("Resumed mail.\n", 7)
    assert cli("resume", "--handler=mail") == "mail was not paused.\n"


def test_retry_takes_no_job_back_in_line_and_an_id_must_match_the_filters(cli, app, sql):
    first, second = sql.insert(handler="a"), sql.insert(handler="a")
    assert cli("retry", f"{first},{second}") == "Retried 2 jobs.\n"
    assert sql.job(first)["available_at"].year == 2020
    with pytest.raises(QueuetyError, match="waits for job 1"):
        cli("retry", app.dispatch("a", after=first))
    with pytest.raises(QueuetyError, match="job 1 is pending, in default, so this cannot bury it; check its"):
        cli("bury", first, "--queue=other")


def test_cancel_takes_ids_and_filters_and_its_jobs_are_not_retried_with_the_buried(cli, app):
    one = int(cli("dispatch", "a"))
    tagged = [int(cli("dispatch", "a", "--tag=report:7", "--tag=b")) for _ in range(2)]
    assert cli("cancel", "--tag=report:7", "--dry-run") == "Would cancel 2 jobs.\n"
    assert cli("cancel", "--tag=report:7", stdin="y") == "Cancelled 2 jobs.\n"
    assert cli("retry-buried") == "Retried 0 jobs.\n"
    assert [job["id"] for job in cli("list", "--status=cancelled", "--tag=b", "--format=json")] == tagged[
        ::-1
    ]
    assert [row["job_id"] for row in cli("log", "--outcome=cancelled", "--format=json")] == tagged
    with pytest.raises(QueuetyError, match=f"job {tagged[0]} is cancelled"):
        cli("cancel", one, tagged[0])
    with pytest.raises(UsageError, match="no jobs are selected"):
        cli("cancel")
    assert (cli("cancel", one), cli("retry", one)) == ("Cancelled 1 job.\n", "Retried 1 job.\n")
    assert cli("delete", "--status=cancelled", "--yes") == "Deleted 2 jobs.\n"
