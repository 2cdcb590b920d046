"""Failures, grouped by handler, class and place."""

from datetime import UTC, datetime, timedelta

from flask import Blueprint, render_template, request

from queuety import checks
from queuety.web import parameters
from queuety.web.context import dashboard

routes = Blueprint("errors", __name__)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@routes.get("/errors")
def index() -> str:
    seconds, before = parameters.whole(request.args, "at"), parameters.text(request.args, "before")
    cursor = (_EPOCH + timedelta(seconds=checks.seconds("at", seconds)), before) if before else None
    history = dashboard().operations.history
    errors = dashboard().shared(("errors", cursor), lambda: history.errors(parameters.PAGE + 1, cursor))
    return render_template(
        "errors.html", errors=errors[: parameters.PAGE], has_more=len(errors) > parameters.PAGE
    )
