"""The routes are taken from the app itself, so one that is added later is held to the same."""

import re

import pytest

from queuety import Queuety, SettingsError, UsageError
from queuety.web import create_app
from queuety.web.server import standalone
from tests.web.conftest import token, visitor, words

PASSWORDS = {"web_password": "admin's", "web_viewer_password": "viewer's"}
OPEN = {"/login", "/logout", "/static/dashboard.css"}


def requests(flask, *methods):
    def example(found):
        choices = re.search(r"any\((\w+)", found[0])
        return choices[1] if choices else "dashboard.css" if "path:" in found[0] else "1"

    found = [
        (method, re.sub("<[^>]+>", example, rule.rule))
        for rule in flask.url_map.iter_rules()
        for method in rule.methods
        if not methods or method in methods
    ]
    assert len(found) >= 10
    return found


def changes(flask):
    return [(method, url) for method, url in requests(flask, "POST", "PUT", "PATCH", "DELETE")]


def signed_in(flask, password):
    client = visitor(flask)
    assert client.send("/login", password=password).status_code == 303
    return client


@pytest.fixture
def no_database():
    """A request that got past the guards would fail for this, with another status."""
    return lambda **settings: Queuety(database_url="nonsense", **settings)


def test_every_route_sends_a_visitor_with_no_login_away(no_database):
    client = visitor(flask := standalone(no_database(**PASSWORDS), "0.0.0.0"))
    for method, url in [*requests(flask), ("GET", "/no/such/page")]:
        response = client.open(url, method=method, data={"csrf_token": token()})
        if url not in OPEN:
            assert response.status_code == (403 if method == "POST" else 303), (method, url)
            assert method == "POST" or response.location.startswith("/login?next=")


def test_every_route_of_a_mounted_dashboard_refuses_whom_authorize_does(no_database):
    client = visitor(flask := create_app(no_database(), authorize=lambda request: None))
    for method, url in requests(flask):
        assert client.open(url, method=method, data={"csrf_token": token()}).status_code == 403, (method, url)


def test_every_change_refuses_a_viewer(no_database):
    client = signed_in(flask := standalone(no_database(**PASSWORDS), "0.0.0.0"), "viewer's")
    for method, url in changes(flask):
        if url not in OPEN:
            response = client.open(url, method=method, data={"csrf_token": token()})
            assert (response.status_code, "not change anything" in words(response)) == (403, True), url


@pytest.mark.parametrize(
    ("fields", "headers"),
    [
        ({}, {}),
        ({"csrf_token": "cd" * 16 + ".1"}, {}),
        ({"csrf_token": "ü"}, {}),
        ({"csrf_token": token()}, {"Sec-Fetch-Site": "same-site"}),
        ({"csrf_token": token()}, {"Origin": "http://localhost:3000"}),
        ({"csrf_token": token()}, {"Origin": "null"}),
    ],
)
def test_every_change_refuses_a_missing_token_and_another_site(no_database, fields, headers):
    client = signed_in(flask := standalone(no_database(**PASSWORDS), "0.0.0.0"), "admin's")
    for method, url in changes(flask):
        response = client.open(url, method=method, data=fields, headers=headers)
        assert (response.status_code, "Nothing was changed" in words(response)) == (403, True), url


def test_with_no_cookie_an_empty_token_does_not_pass(no_database):
    client = create_app(no_database(), authorize=lambda request: "admin").test_client()
    assert client.post("/queues/pause", data={"csrf_token": "", "queue": "a"}).status_code == 403


def test_no_page_changes_a_job_by_being_read(app, sql, shop):
    client = visitor(flask := create_app(app, authorize=lambda request: "admin"))
    before = sql.rows("SELECT * FROM queuety_jobs")
    for _, url in requests(flask, "GET"):
        assert client.get(url, query_string={"id": shop.buried[0], "before": 99}).status_code < 500
    assert sql.rows("SELECT * FROM queuety_jobs") == before


def test_a_viewer_reads_every_page_and_is_offered_no_action(app, shop):
    client = visitor(create_app(app, authorize=lambda request: "viewer"))
    pages = ["/", "/queues", "/jobs?status=buried", "/errors", "/schedules", "/workers"]
    for url in *pages, f"/jobs/{shop.buried[0]}", f"/workflows/{shop.failed_run}", f"/batches/{shop.batch}":
        response = client.get(url)
        assert response.status_code == 200
        assert not re.search('method="post"|/jobs/(retry|cancel|delete)', response.text), url


@pytest.mark.parametrize(
    ("address", "headers", "status"),
    [
        ("127.0.0.1", {"Host": "localhost:8080"}, 200),
        ("127.0.0.1", {"Host": "127.0.0.1:9000"}, 200),
        ("::1", {"Host": "[::1]:8080"}, 200),
        ("127.0.0.1", {"Host": "rebound.example:8080"}, 403),
        ("127.0.0.1", {"Host": "localhost.example"}, 403),
        ("127.0.0.1", {"Host": "localhost", "X-Forwarded-For": "192.0.2.7"}, 403),
        ("192.0.2.7", {"Host": "localhost"}, 403),
    ],
)
def test_with_no_password_it_answers_only_at_loopback(app, address, headers, status):
    client = standalone(app, "127.0.0.1").test_client()
    assert client.get("/jobs", headers=headers, environ_base={"REMOTE_ADDR": address}).status_code == status


def test_settings_that_would_leave_it_open_are_refused(no_database):
    with pytest.raises(SettingsError, match="set QUEUETY_WEB_PASSWORD"):
        standalone(no_database(web_password=" "), "0.0.0.0")
    with pytest.raises(SettingsError, match="are the same"):
        standalone(no_database(web_password="a", web_viewer_password="a\n"), "127.0.0.1")
    with pytest.raises(UsageError, match="needs authorize="):
        create_app(no_database())


@pytest.mark.parametrize("answer", [True, "Admin", "yes"])
def test_an_answer_of_authorize_that_is_no_role_admits_nobody(app, answer, caplog):
    assert create_app(app, authorize=lambda request: answer).test_client().get("/").status_code == 500
    assert "authorize must return" in caplog.text
