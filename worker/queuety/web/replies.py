"""Answers other than pages. A change is logged, and the next page says what it did."""

import json
from dataclasses import dataclass
from urllib.parse import quote, unquote

from flask import after_this_request, current_app, g, redirect, request
from werkzeug import Response

from queuety.web import cookies
from queuety.web.context import is_refresh
from queuety.wording import shortened

_COOKIE = "queuety_notice"
_NOTICE_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Notice:
    text: str
    is_good: bool


def go_to(url: str) -> Response:
    return Response(headers={"HX-Redirect": url}) if is_refresh() else redirect(url, 303)


def whole_json(value: object) -> Response:
    """For what is too large for a page."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return Response(text.encode(errors="backslashreplace"), mimetype="application/json")


def changed(what: str, url: str) -> Response:
    log_change(what)
    return tell(Notice(what, is_good=True), url)


def unchanged(why: str, url: str) -> Response:
    return tell(Notice(why, is_good=False), url)


def visitor() -> str:
    """Who is to be named for a change."""
    who = request.remote_user or f"{g.role} at {request.remote_addr}"
    return f"{''.join(filter(str.isprintable, who))[:200]} (dashboard)"


def log_change(what: str) -> None:
    who = f"{request.remote_user!r} ({g.role})" if request.remote_user else g.role
    current_app.logger.info("%s from %s: %r", who, request.remote_addr, what)


def tell(notice: Notice, url: str) -> Response:
    value = f"{notice.is_good:d}{quote(shortened(notice.text, 300))}"
    cookies.put(response := go_to(url), _COOKIE, value, _NOTICE_SECONDS)
    return response


def take_notice() -> Notice | None:
    if is_refresh() or not (value := cookies.get(_COOKIE)):
        return None

    @after_this_request
    def forget(response: Response) -> Response:
        cookies.remove(response, _COOKIE)
        return response

    return Notice(unquote(value[1:]), value[0] == "1")
