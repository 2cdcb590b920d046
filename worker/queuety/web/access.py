"""Who may see the dashboard, and who may change things. Every request passes here first."""

import ipaddress
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, Protocol
from urllib.parse import urlsplit

from flask import Flask, abort, g, request
from werkzeug import Request, Response

Role = Literal["admin", "viewer"]
Authorize = Callable[[Request], Role | None]

READING_METHODS = ("GET", "HEAD", "OPTIONS")

_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")


class Access(Protocol):
    open_endpoints: frozenset[str] = frozenset()

    def role(self) -> Role | None: ...

    def refuse(self) -> Response:
        """The answer to a visitor with no role."""

    def confirm(self) -> Response | None:
        """Once the request may use the database: the answer to a visitor who has no role after all."""
        return None


class ByFunction(Access):
    """For a dashboard that is mounted in an app with logins of its own."""

    def __init__(self, authorize: Authorize) -> None:
        self._authorize = authorize

    def role(self) -> Role | None:
        role = self._authorize(request)
        if role not in ("admin", "viewer", None):
            raise TypeError(f'authorize must return "admin", "viewer" or None, not a {type(role).__name__}')
        return role

    def refuse(self) -> Response:
        abort(403, "You may not see this dashboard. Sign in to the site that it belongs to, and come back.")


class LoopbackOnly(Access):
    """With no password. The Host header is checked, since a web page can point its own name at loopback."""

    def role(self) -> Role | None:
        is_proxied = any(header in request.headers for header in _PROXY_HEADERS)
        with suppress(ValueError):
            host = urlsplit(f"//{request.headers.get('Host', '')}").hostname
            if is_loopback(request.remote_addr) and is_loopback(host) and not is_proxied:
                return "admin"
        return None

    def refuse(self) -> Response:
        abort(
            403,
            "With no password this dashboard answers only at localhost, and not through a proxy."
            " Set QUEUETY_WEB_PASSWORD to reach it in another way.",
        )


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def require_admin() -> None:
    if g.role != "admin":
        abort(403, "You may read this dashboard, but not change anything.")


def install(flask: Flask, access: Access) -> None:
    @flask.before_request
    def admit() -> Response | None:
        g.role = access.role()
        if request.endpoint in access.open_endpoints:
            return None
        if g.role is None:
            return access.refuse()
        if request.method not in READING_METHODS:
            require_admin()
        return None

    @flask.context_processor
    def describe() -> dict[str, object]:
        role = g.get("role")
        return {"role": role, "may_change": role == "admin", "can_sign_out": "login" in flask.blueprints}
