"""Failures, grouped by handler, class and place."""

from flask import Blueprint, render_template, request

from queuety.web import parameters
from queuety.web.context import dashboard

routes = Blueprint("errors", __name__)


@routes.get("/errors")
def index() -> str:
    at, before = parameters.timestamp(request.args, "at"), parameters.text(request.args, "before")
    cursor = (at, before) if at and before else None
    history, handler = dashboard().operations.history, parameters.text(request.args, "handler")
    errors = dashboard().shared(
        ("errors", cursor, handler), lambda: history.errors(parameters.PAGE + 1, cursor, handler)
    )
    return render_template(
        "errors.html",
        errors=errors[: parameters.PAGE],
        has_more=len(errors) > parameters.PAGE,
        handler=handler,
    )
