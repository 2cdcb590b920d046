"""The dashboard's cookies stay under its prefix, away from scripts, and on HTTPS where it has that."""

from flask import request
from werkzeug import Response


def get(name: str) -> str:
    return request.cookies.get(_own(name), "")


def put(response: Response, name: str, value: str, seconds: int | None = None) -> None:
    response.set_cookie(
        _own(name),
        value,
        max_age=seconds,
        path=request.script_root or "/",
        # Whoever forges this header only makes their own cookie stricter.
        secure=request.is_secure or request.headers.get("X-Forwarded-Proto") == "https",
        httponly=True,
        samesite="Lax",
    )


def remove(response: Response, name: str) -> None:
    put(response, name, "", 0)


def _own(name: str) -> str:
    """A browser sends a host's cookies to all of its ports, and each may be another dashboard."""
    port = request.host.rpartition(":")[2]
    return f"{name}_{port}" if port.isdigit() else name
