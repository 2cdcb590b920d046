"""Serving the dashboard by itself."""

import logging
from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask
from waitress.server import create_server

from queuety.app import Queuety
from queuety.errors import QueuetyError, SettingsError
from queuety.operations import Operations
from queuety.web.access import LoopbackOnly, Role, is_loopback
from queuety.web.admission import MOST_AT_ONCE
from queuety.web.application import MOST_BODY_BYTES, build
from queuety.web.passwords import ByPassword

_THREADS = 4 * MOST_AT_ONCE  # the others wait briefly, or need no database


def standalone(app: Queuety, host: str) -> Flask:
    settings = Operations(app).settings
    given: dict[Role, str | None] = {"admin": settings.web_password, "viewer": settings.web_viewer_password}
    passwords = {role: text.strip() for role, text in given.items() if text and text.strip()}
    if len(set(passwords.values())) < len(passwords):
        raise SettingsError("QUEUETY_WEB_PASSWORD and QUEUETY_WEB_VIEWER_PASSWORD are the same; change one")
    if passwords:
        flask = build(app, access := ByPassword(passwords, settings.web_proxies))
        flask.register_blueprint(access.routes)
        return flask
    if not is_loopback(host):
        raise SettingsError(
            f"--host={host} would open the dashboard to others; set QUEUETY_WEB_PASSWORD first"
        )
    return build(app, LoopbackOnly())


def serve(app: Queuety, host: str, port: int, announce: Callable[[str], object]) -> None:
    """Until it is interrupted. Port 0 stands for any that is free."""
    application = _with_health_check(standalone(app, host))
    try:
        server = create_server(
            application,
            host="127.0.0.1" if host == "localhost" else host,
            port=port,
            threads=_THREADS,
            max_request_body_size=2 * MOST_BODY_BYTES,
            ident="queuety",
            connection_limit=1000,  # each open page keeps some
            asyncore_use_poll=True,
            clear_untrusted_proxy_headers=False,  # they are read only to be stricter, or by WEB_PROXIES
        )
    except (OSError, ValueError) as error:
        raise QueuetyError(
            f"cannot listen on {host}:{port} ({error}); give another --host or --port"
        ) from None
    # It warns whenever a request has to wait for a thread, which is no fault here.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    shown = f"[{host}]" if ":" in host else host
    announce(f"http://{shown}:{getattr(server, 'effective_port', port)}/")
    server.run()


def _with_health_check(flask: Flask) -> WSGIApplication:
    """/healthz needs no login, and no database: while that is away, the dashboard is there to say so."""

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] != "/healthz":
            return flask(environ, start_response)
        start_response("200 OK", [("Content-Type", "text/plain")])
        return [b"ok\n"]

    return application
