import re
import time

import pytest

from queuety.web import passwords
from queuety.web.server import standalone
from queuety.web.throttle import FREE_TRIES, LONGEST_WAIT, LoginThrottle
from tests.web.conftest import token, visitor, words


@pytest.fixture
def replica(make_app):
    def make(admin="sésame ouvre", viewer="look", session=None):
        client = visitor(standalone(make_app(web_password=admin, web_viewer_password=viewer), "0.0.0.0"))
        if session:
            client.set_cookie("queuety_session", session)
        return client

    return make


def session_of(client, password):
    assert client.send("/login", password=password).status_code == 303
    return client.get_cookie("queuety_session").value


def test_signing_in_leads_to_the_page_that_was_wanted_and_signing_out_ends_it(replica):
    client = replica()
    login = client.get("/jobs?status=buried&text=a%20b").location
    assert client.send(login, password="sésame ouvre\n").location == "/jobs?status=buried&text=a%20b"
    assert "Sign out" in client.read("/jobs")
    assert client.send("/logout").location == "/login"
    assert client.get("/jobs").status_code == 303


@pytest.mark.parametrize("wanted", ["//evil.test", "/\\evil.test", "https://evil.test", "/\t/evil.test", ""])
def test_signing_in_never_leads_to_another_site(replica, wanted):
    data = {"csrf_token": token(), "password": "look"}
    assert replica().post("/login", query_string={"next": wanted}, data=data).location == "/"


def test_a_session_holds_on_another_replica_until_its_own_password_changes(replica):
    admin, viewer = session_of(replica(), "sésame ouvre"), session_of(replica(), "look")
    assert "read only" not in replica(session=admin).read("/")
    assert "read only" in replica(session=viewer).read("/")
    assert replica(admin="new", session=admin).get("/").status_code == 303
    assert replica(admin="new", session=viewer).get("/").status_code == 200
    assert replica(viewer=None, session=viewer).get("/").status_code == 303


def test_a_viewer_cannot_promote_their_session(replica):
    forged = session_of(replica(), "look").replace("viewer", "admin")
    assert replica(session=forged).get("/").status_code == 303


def test_a_session_ends_with_age_and_an_open_page_then_goes_to_the_login(replica, monkeypatch):
    client = replica(session=session_of(replica(), "look"))
    later = time.time() + passwords.SESSION_SECONDS + 5
    monkeypatch.setattr(passwords.TimestampSigner, "get_timestamp", lambda self: int(later))
    assert (
        client.get("/queues", headers={"HX-Request": "true"}).headers["HX-Redirect"] == "/login?next=/queues"
    )


def test_the_cookie_is_kept_from_scripts_and_behind_https_from_plain_http(replica):
    data, headers = {"csrf_token": token(), "password": "look"}, {"X-Forwarded-Proto": "https"}
    cookie = replica().post("/login", data=data, headers=headers).headers["Set-Cookie"]
    assert {"HttpOnly", "Secure", "SameSite=Lax"} <= set(cookie.split("; "))


def test_wrong_passwords_are_slowed_and_logged_without_the_password(replica, caplog, monkeypatch):
    monkeypatch.setattr(passwords, "LoginThrottle", lambda clock: LoginThrottle(lambda: 0))
    client = replica()
    for _ in range(FREE_TRIES):
        assert "That password is wrong" in words(client.send("/login", password="hunter2"))
    refused = client.send("/login", password="look")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert client.get_cookie("queuety_session") is None
    assert caplog.text.count("a wrong password came from 127.0.0.1") == FREE_TRIES
    assert "hunter2" not in caplog.text


def test_the_wait_doubles_up_to_a_limit_for_each_address_and_a_right_password_does_not_reset_it():
    now, waits = [0.0], []
    throttle = LoginThrottle(lambda: now[0])
    for _ in range(FREE_TRIES):
        assert throttle.attempt("a") == 0
    for _ in range(7):
        waits.append(throttle.attempt("a"))
        now[0] += waits[-1]
        assert throttle.attempt("a") == 0
    assert waits == [1, 2, 4, 8, 16, LONGEST_WAIT, LONGEST_WAIT]
    assert throttle.attempt("b") == 0
    throttle.succeeded("a")
    assert (throttle.attempt("a"), throttle.attempt("a")) == (0, LONGEST_WAIT)
    now[0] += 3600
    assert (throttle.attempt("a"), throttle.attempt("a")) == (0, 0)


def test_a_copy_of_the_cookie_is_of_no_use_on_any_replica_after_signing_out(replica):
    session, other = session_of(client := replica(), "look"), session_of(replica(), "look")
    client.send("/logout")
    assert [replica(session=each).get("/").status_code for each in (session, other)] == [303, 200]


def test_a_button_pressed_after_the_session_has_ended_leads_to_the_login(replica):
    refused = replica().send("/queues/pause", queue="mail")
    assert (refused.status_code, 'href="/login' in refused.text) == (403, True)


def test_two_dashboards_on_one_host_keep_their_cookies_apart(replica):
    client, hosts = replica(), [f"http://localhost:{port}" for port in (8001, 8002)]
    for host in hosts:
        own = re.search('name="csrf_token" value="(.*?)"', client.get("/login", base_url=host).text)[1]
        client.post("/login", base_url=host, data={"csrf_token": own, "password": "look"})
    client.post("/logout", base_url=hosts[1], data={"csrf_token": own})
    assert [client.get("/", base_url=host).status_code for host in hosts] == [200, 303]


def test_behind_a_proxy_a_guesser_slows_only_themselves_whatever_they_claim(make_app, monkeypatch):
    monkeypatch.setattr(passwords, "LoginThrottle", lambda clock: LoginThrottle(lambda: 0))
    client = visitor(standalone(make_app(web_password="sesame", web_proxies=1), "0.0.0.0"))

    def status(password, forwarded):
        data = {"csrf_token": token(), "password": password}
        return client.post("/login", data=data, headers={"X-Forwarded-For": forwarded}).status_code

    guesses = [status("wrong", f"198.51.100.{n}, 192.0.2.1") for n in range(FREE_TRIES + 1)]
    assert (guesses[-1], status("sesame", "192.0.2.2")) == (429, 303)
