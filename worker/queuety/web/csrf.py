"""Refusing changes that another site makes a browser ask for.

A form must repeat the token in the visitor's cookie, which needs no key that replicas would have to share.
A neighbouring site can plant a cookie, so the browser's word on where a request comes from counts too.
"""

import hmac
import re
import secrets

from flask import Flask, Response, abort, g, request

from queuety.web import cookies
from queuety.web.access import READING_METHODS

FIELD = "csrf_token"

_COOKIE = "queuety_csrf"
_TOKEN = re.compile("[0-9a-f]{32}")


def install(flask: Flask) -> None:
    flask.before_request(_check)
    flask.after_request(_remember)
    flask.jinja_env.globals["csrf_token"] = _token


def _check() -> None:
    if request.method in READING_METHODS:
        return
    expected, (given, _, of_page) = _in_cookie(), request.form.get(FIELD, "").partition(".")
    if not (expected and of_page and hmac.compare_digest(expected.encode(), given.encode())):
        abort(403, "This form is out of date, or cookies are off. Nothing was changed. Load the page again.")
    if not _is_same_origin():
        abort(403, "This request comes from another site. Nothing was changed.")


def _is_same_origin() -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    origin = request.headers.get("Origin")
    hosts = (request.host, request.headers.get("X-Forwarded-Host"))
    return origin is None or origin.partition("://")[2] in hosts


def _in_cookie() -> str | None:
    token = cookies.get(_COOKIE)
    return token if _TOKEN.fullmatch(token) else None


def _token() -> str:
    """Its second part is new each time, which tells an action from its repeat."""
    own = _in_cookie() or g.setdefault("new_csrf_token", secrets.token_hex(16))
    return f"{own}.{secrets.token_hex(8)}"


def _remember(response: Response) -> Response:
    if token := g.get("new_csrf_token"):
        cookies.put(response, _COOKIE, token)
    return response
