"""Every failure gets a page that says what is wrong."""

from flask import Flask, current_app, make_response, render_template, request
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from queuety.errors import DatabaseError, DatabaseUnavailable, NotFound, QueuetyError, SchemaError, UsageError
from queuety.web.access import READING_METHODS

_KINDS = (
    (DatabaseUnavailable, 503, "The database does not answer"),
    (SchemaError, 503, "The tables are not ready"),
    (DatabaseError, 503, "The database has refused"),
    (NotFound, 404, "Not found"),
    (UsageError, 400, "That is not valid"),
    (QueuetyError, 409, "That cannot be done"),
)
_PLAINER = {404: "There is no such page.", 413: "What was sent is too large. Nothing was changed."}


def install(flask: Flask) -> None:
    flask.register_error_handler(QueuetyError, _expected)
    flask.register_error_handler(HTTPException, _refused)
    flask.register_error_handler(Exception, _unexpected)


def _expected(error: QueuetyError) -> Response:
    status, title = next((status, title) for kind, status, title in _KINDS if isinstance(error, kind))
    return _page(status, title, str(error))


def _refused(error: HTTPException) -> Response:
    status = error.code or 500
    return _page(status, error.name.capitalize(), _PLAINER.get(status, error.description or ""))


def _unexpected(error: Exception) -> Response:
    current_app.logger.error("the dashboard failed at %r", request.path, exc_info=error)
    return _page(
        500, "Something went wrong", "The dashboard has failed at this page. Its log has the details."
    )


def _page(status: int, title: str, cause: str) -> Response:
    retries = status == 503 and request.method in READING_METHODS
    return make_response(render_template("problem.html", title=title, cause=cause, retries=retries), status)
