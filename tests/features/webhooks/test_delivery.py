import hmac
import json
from datetime import UTC, datetime

import pytest

from queuety.features.webhooks import EVENTS
from queuety.features.webhooks.receiver import shown
from support.waiting import eventually


def test_each_event_has_its_body_and_a_delivery_raises_none(app, sql, new_receiver):
    receiver = new_receiver()
    for event in EVENTS:
        sql.insert("webhooks", event=event, url=receiver.url)
    good = app.job(lambda: None, name="good", queue="q").dispatch()
    bad = app.step(lambda state: 1 / 0, name="bad", max_attempts=2, backoff=[0])
    run = app.workflow("w").then(app.step(lambda state: None, name="fine")).then(bad).dispatch(queue="q")

    app.worker().flush("q")

    bodies = {request.body["event"]: request.body for request in receiver.requests}
    assert len(receiver.requests) == len(bodies) == 4
    assert bodies["job.completed"]["data"].pop("duration_ms") >= 0
    step = {"job_id": sql.value("SELECT id FROM queuety_jobs WHERE handler = 'bad'"), "handler": "bad"}
    reason = "step bad was buried: ZeroDivisionError: division by zero"
    assert {event: body["data"] for event, body in bodies.items()} == {
        "job.completed": {"job_id": good, "handler": "good", "queue": "q"},
        "job.failed": step | {"queue": "q", "attempt": 1, "error_message": "division by zero"},
        "job.buried": step | {"queue": "q", "error_message": "division by zero"},
        "workflow.failed": step | {"workflow_id": run, "error_message": reason},
    }
    sent = datetime.strptime(bodies["job.buried"]["timestamp"], "%Y-%m-%dT%H:%M:%SZ").replace(tzinfo=UTC)
    assert abs((datetime.now(UTC) - sent).total_seconds()) < 600
    assert receiver.requests[0].headers["Content-Type"] == "application/json"


def test_a_signed_delivery_is_retried_and_its_secrets_stay_out_of_all_output(site, sql, new_receiver):
    receiver = new_receiver(500, 307)
    url = receiver.url.replace("//", "//ada:pass%40word@") + "/pathsecret é?a=b"
    (site.directory / "secret.txt").write_bytes(b"\xef\xbb\xbfsigning-key\r\n")
    for _ in range(2):
        assert site.run("webhook", "add", "job.completed", url, "--secret=@secret.txt").stdout == "1\n"
    site.dispatch("task")

    pool = site.pool(1, retry_backoff=0, log_level="debug")
    eventually(lambda: sql.count("status = 'completed'") == 2)

    assert [request.path for request in receiver.requests] == ["/pathsecret%20%C3%A9?a=b"] * 3
    assert len({(request.raw, request.headers["X-Queuety-Delivery"]) for request in receiver.requests}) == 1
    last = receiver.requests[-1]
    assert (
        last.headers["X-Queuety-Signature"]
        == "sha256=" + hmac.new(b"signing-key", last.raw, "sha256").hexdigest()
    )
    assert last.headers["Authorization"] == "Basic YWRhOnBhc3NAd29yZA=="
    assert "answered 307, and redirects are not followed" in pool.log
    stored = str(sql.rows("SELECT * FROM queuety_jobs") + sql.rows("SELECT * FROM queuety_logs"))
    listing = site.run("webhook", "list", "--format=json").stdout
    assert json.loads(listing)[0]["signed"]
    assert "pathsecret" not in pool.log + stored
    assert not any(secret in pool.log + stored + listing for secret in ("signing-key", "pass%40word"))


def test_a_dead_receiver_holds_one_worker_and_then_rests_while_others_are_served(site, sql, new_receiver):
    dead, alive = new_receiver(*[None] * 20), new_receiver()
    for url in (f"{dead.url}/a", f"{dead.url}/b", alive.url):
        sql.insert("webhooks", event="job.completed", url=url)
    site.dispatch_many("task", [{}] * 5)

    site.pool(3)
    eventually(lambda: sql.count("attempts = 1 AND status = 'pending'") == 1)
    site.dispatch("task")
    eventually(lambda: len(alive.requests) == 6)

    assert len(dead.requests) == 1
    assert json.loads(site.run("status", "--format=json").stdout)["queues"][0]["blocked"] == {"receiver": 11}


def test_deliveries_bypass_the_apps_middleware_and_end_with_their_webhook(make_app, sql, new_receiver):
    class Counting:
        seen = 0

        def handle(self, job, call_next):
            self.seen += 1
            return call_next(job)

    app, receiver = make_app(middleware=[counting := Counting()]), new_receiver(500)
    sql.insert("webhooks", event="job.completed", url=receiver.url)
    app.job(lambda: None, name="job").dispatch()
    assert app.worker().flush() == 2
    sql.rows("DELETE FROM queuety_webhooks")
    sql.rows("UPDATE queuety_gates SET closed_until = NULL")
    sql.make_due()
    assert app.worker().flush() == 1
    assert (counting.seen, len(receiver.requests), sql.count("status = 'completed'")) == (1, 1, 1)
    assert app.jobs.get(2).status == "cancelled", "nothing was delivered"


def test_a_url_that_another_program_stored_is_checked_too(app, sql, tmp_path):
    sql.insert("webhooks", event="job.completed", url=tmp_path.as_uri())
    app.job(lambda: None, name="job").dispatch()
    app.worker().flush()
    assert "must be http or https" in sql.value(
        "SELECT error_message FROM queuety_jobs WHERE status = 'buried'"
    )


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["add", "job.done", "http://127.0.0.1/"], 2, "job.completed"),
        (["add", "job.failed", "ftp://127.0.0.1/"], 2, "must be http or https"),
        (["add", "job.failed", "http://127.0.0.1:port/"], 2, "must be http or https"),
        (["add", "job.failed", "http://127.0.0.1/a\r\nHost: b"], 2, "must be http or https"),
        (["remove", "1"], 1, "there is no webhook 1"),
    ],
)
def test_bad_input_is_one_line_and_stores_nothing(site, sql, args, status, message):
    (line,) = site.run("webhook", *args, expect=status).stderr.splitlines()
    assert message in line
    assert sql.rows("SELECT * FROM queuety_webhooks") == []


def test_a_slow_receiver_lets_other_jobs_by(app, sql, new_receiver):
    receiver = new_receiver(seconds=0.6)
    sql.insert("webhooks", event="job.buried", url=receiver.url)
    app.dispatch_many(app.job(lambda: 1 / 0, name="broken", max_attempts=1), [{}] * 3)
    last = app.job(lambda: None, name="last")
    app.job(lambda: last.dispatch(), name="first").dispatch()
    app.worker().flush()
    order = sql.column("SELECT handler FROM queuety_logs WHERE event = 'completed' ORDER BY id")
    assert order[:3] == ["first", "queuety:webhook", "last"]


def test_a_listing_masks_what_may_be_a_token():
    url = "https://ada:pw@example.com/services/T0/abcdefghij0123456789?token=x&v=2"
    assert shown(url) == "https://***@example.com/services/T0/***?token=***&v=***"


def test_the_event_of_a_job_in_phps_queue_is_delivered_by_a_python_worker(site, sql, new_receiver):
    sql.insert("webhooks", event="job.buried", url=(receiver := new_receiver()).url)
    site.pool(1)
    site.producer.jobs.bulk("bury", [sql.insert(handler="PhpJob", queue="php")]).apply()
    assert eventually(lambda: receiver.requests)[0].body["data"]["queue"] == "php"
