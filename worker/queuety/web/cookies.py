"""The dashboard's cookies stay under its prefix, away from scripts, and on HTTPS where it has that."""

from flask import request
from werkzeug import Response


def put(response: Response, name: str, value: str, seconds: int | None = None) -> None:
    response.set_cookie(
        name,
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
