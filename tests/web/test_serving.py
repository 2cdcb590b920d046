import re
import socket

import httpx
import pytest
from a2wsgi import WSGIMiddleware
from fastapi import FastAPI
from fastapi.testclient import TestClient
from flask import Flask
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from queuety.web import create_app
from support.waiting import eventually


def in_flask(dashboard):
    site = Flask(__name__)
    site.wsgi_app = DispatcherMiddleware(site.wsgi_app, {"/staff/queue": dashboard})
    return httpx.Client(
        transport=httpx.WSGITransport(site), base_url="http://shop.test", follow_redirects=True
    )


def in_fastapi(dashboard):
    site = FastAPI()
    site.mount("/staff/queue", WSGIMiddleware(dashboard))
    return TestClient(site, base_url="http://shop.test")


def token_in(page):
    return re.search('name="csrf_token" value="(.*?)"', page)[1]


@pytest.mark.parametrize("mount", [in_flask, in_fastapi])
def test_mounted_under_a_prefix_it_keeps_to_it(app, shop, mount):
    client = mount(create_app(app, authorize=lambda request: request.headers.get("X-Role")))
    assert client.get("/staff/queue/").status_code == 403
    client.headers["X-Role"] = "admin"
    assert "need attention" in client.get("/staff/queue").text
    for page in "queues", "jobs?status=buried", f"jobs/{shop.buried[0]}":
        text = client.get(f"/staff/queue/{page}").text
        assert set(re.findall(r'(?:href|src|action|hx-get)="(/\w*/?\w*)', text)) == {"/staff/queue"}
    assert client.get("/staff/queue/static/vendor/htmx.min.js").status_code == 200
    assert [cookie.path for cookie in client.cookies.jar] == ["/staff/queue"]
    done = client.post("/staff/queue/queues/pause", data={"queue": "a", "csrf_token": token_in(text)})
    assert (done.url.path, "Paused the queue a" in done.text) == ("/staff/queue/queues", True)


def test_the_command_serves_with_no_app_logs_changes_and_stops_on_sigterm(site):
    web = site.start("web", "--port=0", app=None, web_password="hunter2")
    url = eventually(lambda: re.search(r"The dashboard is at (\S+)\n", web.log))[1]
    with httpx.Client(base_url=url, follow_redirects=True, trust_env=False) as client:
        assert client.get("/healthz").text == "ok\n"
        login = client.get("/queues")
        assert login.url.path == "/login"
        form = {"csrf_token": token_in(login.text), "password": "hunter2", "queue": "mail"}
        client.post("/login", data=form)
        assert "Paused the queue mail" in client.post("/queues/pause", data=form).text
        assert web.stop() == 0
    assert web.log.count("admin from 127.0.0.1: 'Paused the queue mail") == 1
    assert "hunter2" not in web.log


def test_the_command_names_what_keeps_it_from_serving(site):
    assert "set QUEUETY_WEB_PASSWORD" in site.run("web", "--host=0.0.0.0", expect=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen on" in site.run("web", f"--port={taken.getsockname()[1]}", expect=1).stderr
