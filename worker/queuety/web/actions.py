"""What makes every form safe. It acts only on what its page showed, and a repeat gives the first answer.

Each form's token is new with each page. The first request that has it notes that, and later its answer.
"""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from flask import Blueprint, Flask, abort, current_app, g, request
from werkzeug import Response

from queuety.errors import DatabaseError
from queuety.web.access import READING_METHODS
from queuety.web.context import dashboard

View = TypeVar("View", bound=Callable[..., Any])

_PATIENCE_SECONDS = 20
_LOOK_SECONDS = 0.05
_HEADERS = ("Location", "HX-Redirect", "Set-Cookie", "Content-Type")


def post(routes: Blueprint, rule: str, *, shown: Callable[..., object] | None) -> Callable[[View], View]:
    """Declare an action. `shown` reads what it is about, as it is now, and takes the view's arguments.

    The form must carry the `digest` of what that was for its page. With None, its fields say all that counts.
    """

    def declare(view: View) -> View:
        vars(view)["shown"] = shown
        routes.post(rule)(view)
        return view

    return declare


def digest(shown: object) -> str:
    return hashlib.sha256(repr(shown).encode(errors="backslashreplace")).hexdigest()[:32]


def install(flask: Flask) -> None:
    flask.jinja_env.globals["digest"] = digest
    flask.before_request(_admit)
    flask.after_request(_remember)


def _admit() -> Response | None:
    if request.method in READING_METHODS or request.blueprint == "login" or not request.endpoint:
        return None
    shown = vars(current_app.view_functions[request.endpoint])["shown"]  # so no view can go undeclared
    name = f"action:{digest((request.path, sorted(request.form.items(multi=True))))}"
    if first := _first_answer(name):
        return first
    g.action = name
    if shown and digest(shown(**request.view_args or {})) != request.form.get("shown"):
        abort(409, "This has changed since your page showed it, so nothing was done. Look again, and decide.")
    return None


def _first_answer(name: str) -> Response | None:
    """None if this request is the first."""
    notes, deadline = dashboard().operations.notes, time.monotonic() + _PATIENCE_SECONDS
    while not notes.add(name):
        if answer := notes.get(name):
            body, status, headers = json.loads(answer)
            return Response(body, status, list(map(tuple, headers)))
        if time.monotonic() > deadline:
            abort(
                409,
                "This was asked for already, and may or may not have been done. Look before you repeat it.",
            )
        time.sleep(_LOOK_SECONDS)
    return None


def _remember(response: Response) -> Response:
    if name := g.pop("action", None):
        headers = [(header, value) for header, value in response.headers if header in _HEADERS]
        with suppress(DatabaseError):  # a repeat is then told that the outcome is unknown
            if 400 <= response.status_code < 500:  # nothing was done
                dashboard().operations.notes.remove(name)
            else:
                answer = [response.get_data(as_text=True), response.status_code, headers]
                dashboard().operations.notes.put(name, json.dumps(answer))
    return response
