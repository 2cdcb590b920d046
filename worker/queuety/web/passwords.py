"""Signing in with WEB_PASSWORD or WEB_VIEWER_PASSWORD."""

import hashlib
import hmac
import math
import re
import secrets
import time
from collections.abc import Mapping
from urllib.parse import quote

from flask import Blueprint, abort, current_app, g, make_response, render_template, request, url_for
from itsdangerous import TimestampSigner
from werkzeug import Response

from queuety.errors import DatabaseError
from queuety.web import cookies
from queuety.web.access import READING_METHODS, Access, Role
from queuety.web.context import dashboard
from queuety.web.replies import go_to
from queuety.web.throttle import LoginThrottle

SESSION_SECONDS = 7 * 86400

_COOKIE = "queuety_session"
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


class ByPassword(Access):
    """A session is signed with a key made from its password. So it holds on every replica, and ends when
    the password changes. The database has only the sessions that were signed out of."""

    open_endpoints = frozenset({"login.form", "login.sign_in", "login.sign_out", "static"})

    def __init__(self, passwords: Mapping[Role, str], proxies: int) -> None:
        self._proxies = proxies
        self._ended: set[str] = set()  # those that the database has not taken
        self._passwords = passwords
        self._signers = {
            role: TimestampSigner(_key(role, text), digest_method=hashlib.sha256)
            for role, text in passwords.items()
        }
        self._throttle = LoginThrottle(time.monotonic)
        self.routes = Blueprint("login", __name__)
        self.routes.get("/login")(self.form)
        self.routes.post("/login")(self.sign_in)
        self.routes.post("/logout")(self.sign_out)

    def role(self) -> Role | None:
        session = cookies.get(_COOKIE)
        return next(
            (role for role, each in self._signers.items() if each.validate(session, SESSION_SECONDS)), None
        )

    def confirm(self) -> Response | None:
        if request.endpoint in self.open_endpoints:
            return None
        if (name := _note_of_session()) in self._ended or dashboard().operations.notes.get(name) is not None:
            g.role = None
            return self.refuse()
        return None

    def refuse(self) -> Response:
        if request.method not in READING_METHODS:
            abort(403, "You are not signed in, so nothing was changed.")
        wanted = url_for("overview.index").removesuffix("/") + quote(request.path)
        query = request.query_string.decode("latin-1")
        return go_to(url_for("login.form", next=f"{wanted}?{query}" if query else wanted))

    def form(self) -> Response:
        return _form(None, 200)

    def sign_in(self) -> Response:
        visitor = self._address()
        if wait := math.ceil(self._throttle.attempt(visitor)):
            response = _form(f"Too many wrong passwords. Try again in {wait} s.", 429)
            response.headers["Retry-After"] = str(wait)
            return response
        # As pasted, a password often has a space or a line break at its end.
        given = request.form.get("password", "").strip().encode()
        for role, password in self._passwords.items():
            if hmac.compare_digest(given, password.encode(errors="surrogateescape")):
                return self._begin_session(role, visitor)
        current_app.logger.warning("a wrong password came from %s", visitor)
        return _form("That password is wrong.", 403)

    def sign_out(self) -> Response:
        if g.role:
            try:
                dashboard().operations.notes.put(_note_of_session(), "", SESSION_SECONDS)
            except DatabaseError as error:
                self._ended.add(_note_of_session())
                current_app.logger.warning("a session has ended on this replica only: %s", error)
        cookies.remove(response := go_to(url_for("login.form")), _COOKIE)
        return response

    def _address(self) -> str:
        """Each proxy adds its own client to the header. Anyone may have written what comes before."""
        forwarded = request.headers.get("X-Forwarded-For", "").replace(",", " ").split()
        return [*forwarded, request.remote_addr or ""][-1 - min(self._proxies, len(forwarded))][:64]

    def _begin_session(self, role: Role, visitor: str) -> Response:
        self._throttle.succeeded(visitor)
        current_app.logger.info("%s signed in from %s", role, visitor)
        wanted = request.args.get("next", "")
        response = go_to(wanted if _OWN_PATH.fullmatch(wanted) else url_for("overview.index"))
        cookies.put(
            response,
            _COOKIE,
            self._signers[role].sign(f"{role}-{secrets.token_hex(16)}").decode(),
            SESSION_SECONDS,
        )
        return response


def _note_of_session() -> str:
    """Not by its signature, which can be spelt in several ways."""
    return f"signed out:{cookies.get(_COOKIE).partition('.')[0]}"


def _key(role: Role, password: str) -> bytes:
    """Slow to make, so that a stolen cookie is a poor way to guess the password."""
    salt = f"queuety dashboard {role}".encode()
    return hashlib.scrypt(password.encode(errors="surrogateescape"), salt=salt, n=2**14, r=8, p=1)


def _form(problem: str | None, status: int) -> Response:
    return make_response(render_template("login.html", problem=problem), status)
