"""Putting the dashboard together."""

import logging
from pathlib import Path

import jinja2
from flask import Flask, Response, request

from queuety.app import Queuety
from queuety.db.transactions import detached
from queuety.errors import UsageError
from queuety.web import access, actions, admission, context, csrf, formatting, problems
from queuety.web.access import Access, Authorize
from queuety.web.pages import (
    batches,
    bulk,
    errors,
    handlers,
    job,
    jobs,
    limits,
    overview,
    queues,
    schedules,
    workers,
    workflows,
)

MOST_BODY_BYTES = 4 * 1024 * 1024  # a signal's data of 1 MiB, encoded as a form
_HEADERS = {
    # The styles' own icons are data: URLs.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


def create_app(app: Queuety, *, authorize: Authorize | None = None) -> Flask:
    """The dashboard of an app, as a WSGI app to mount under any prefix.

    `authorize` gets each request, as a `werkzeug.Request`. It returns "admin" for a visitor who may change
    things, "viewer" for one who may only read, and None for everyone else.
    """
    if not callable(authorize):
        raise UsageError(
            'a mounted dashboard needs authorize=, a function that returns "admin", "viewer" or None'
        )
    flask = build(app, access.ByFunction(authorize))
    if not flask.logger.level:
        flask.logger.setLevel(logging.INFO)  # or the changes would be missing from the log of most apps
    return flask


def build(app: Queuety, admitted: Access) -> Flask:
    flask = Flask("queuety.web", root_path=str(Path(__file__).parent))
    flask.config.update(MAX_CONTENT_LENGTH=MOST_BODY_BYTES, MAX_FORM_MEMORY_SIZE=MOST_BODY_BYTES, DEBUG=False)
    flask.jinja_options = {"undefined": jinja2.StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    context.install(flask, app)
    formatting.install(flask)
    problems.install(flask)
    access.install(flask, admitted)
    csrf.install(flask)
    admission.install(flask)
    flask.before_request(admitted.confirm)
    actions.install(flask)
    flask.after_request(_add_headers)
    flask.wsgi_app = detached()(flask.wsgi_app)  # type: ignore[method-assign]
    pages = overview, queues, handlers, limits, jobs, job, bulk, errors
    for page in *pages, workflows, batches, schedules, workers:
        flask.register_blueprint(page.routes)
    return flask


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    return response
