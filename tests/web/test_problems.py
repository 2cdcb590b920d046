import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from queuety import Queuety
from queuety.web import admission, create_app
from tests.web.conftest import visitor, words

PAGES = ["/", "/queues", "/jobs", "/jobs/1", "/errors", "/schedules", "/workers"]
PAGES += ["/workflows", "/workflows/1", "/batches", "/batches/1"]


@pytest.mark.parametrize(
    ("url", "status", "said"),
    [
        ("/jobs?status=broken", 400, "there is no status 'broken'; use pending"),
        ("/jobs?id=12x", 400, "a job's id must be a whole number, not '12x'"),
        ("/jobs?batch=0", 400, "a batch's id must be"),
        (f"/jobs?id={'9' * 30}", 400, "a job's id must be"),
        ("/jobs?before=-1", 400, "before must be a whole number"),
        ("/jobs?since=yesterday", 400, "'yesterday' is not a time; write it like 2h"),
        ("/jobs?since=99999w", 400, "since must be a length of time"),
        ("/jobs?since=0001-01-01", 200, "No job matches"),
        ("/jobs?until=9999-12-31+23:59:59", 200, "No job matches"),
        ("/jobs?handler=a%00b", 400, "unprintable"),
        ("/jobs?text=%FF%00%27", 200, "No job matches"),
        ("/jobs?error=0123456789abcdef", 404, "there is no group of errors"),
        ("/?period=1y", 400, "There is no period '1y'"),
        ("/errors?before=x&at=1", 400, "names no group"),
        ("/errors?before=0123456789abcdef&at=999999999999", 400, "must be"),
        ("/workflows?status=x", 400, "There is no status 'x'"),
        ("/jobs/7", 404, "There is no job 7"),
        (f"/jobs/{'9' * 30}", 400, "A job's id must be"),
        ("/workflows/7", 404, "There is no workflow run 7"),
        ("/batches/7", 404, "There is no batch 7"),
        ("/jobs/seven", 404, "There is no such page"),
        ("/queues/pause", 405, "Method not allowed"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_so(admin, url, status, said):
    assert said in admin.read(url, status)


def test_a_malformed_filter_stays_in_the_form_to_be_corrected(admin):
    assert 'name="since" value="2 hrs!"' in admin.get("/jobs?since=2+hrs!").text


def test_a_form_past_the_limit_is_refused(admin):
    assert "too large" in words(admin.send("/queues/pause", queue="x" * 5_000_000))


def test_with_the_database_away_each_page_says_so_without_its_password_and_tries_again():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        app = Queuety(database_url=f"mysql://shop:hunter2@127.0.0.1:{closed.getsockname()[1]}/shop")
        admin = visitor(create_app(app, authorize=lambda request: "admin"))
        for url in PAGES:
            response = admin.get(url)
            assert (response.status_code, "The database does not answer" in response.text) == (503, True)
            assert f'hx-get="{url}"' in response.text
            assert "hunter2" not in response.text
        assert "hx-get" not in admin.send("/queues/pause", queue="a").text


def test_a_silent_database_holds_only_a_few_requests_and_the_others_are_told(app, monkeypatch):
    monkeypatch.setattr(admission, "_PATIENCE_SECONDS", 0)
    waiting, answer = threading.Semaphore(0), threading.Event()
    monkeypatch.setattr(app.batches, "list", lambda **_: waiting.release() or (answer.wait(60) and []))
    flask = create_app(app, authorize=lambda request: "admin")
    with ThreadPoolExecutor(admission.MOST_AT_ONCE) as threads:
        held = [threads.submit(visitor(flask).read, "/batches") for _ in range(admission.MOST_AT_ONCE)]
        assert all(waiting.acquire(timeout=30) for _ in held)
        assert "slow or away" in visitor(flask).read("/jobs", 503)
        answer.set()
    assert "There are no jobs" in visitor(flask).read("/jobs")


def test_tables_that_are_missing_name_the_command_that_makes_them(empty_schema):
    admin = visitor(create_app(Queuety(database_url=empty_schema.url), authorize=lambda request: "admin"))
    for url in PAGES:
        assert "queuety migrate" in admin.read(url, 503), url


def test_a_fault_of_ours_goes_to_the_log_and_not_to_the_page(app, admin, monkeypatch, caplog):
    monkeypatch.setattr(app.queues, "overview", lambda brief: 1 / 0)
    assert "ZeroDivisionError" not in admin.read("/", 500)
    assert "ZeroDivisionError" in caplog.text
