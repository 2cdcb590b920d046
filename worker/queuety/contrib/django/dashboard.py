"""The dashboard's WSGI app as a Django view, which serves under WSGI and ASGI alike."""

import io
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Literal
from wsgiref.types import WSGIApplication, WSGIEnvironment

from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, reverse
from django.views.decorators.csrf import csrf_exempt

from queuety.app import Queuety

NO_EXTRA = "the dashboard in your URLs needs Flask; install Queuety with its extra `web`"

_ADMITTED = "queuety.superuser"  # no header can make a key with a dot


def is_installed() -> bool:
    return find_spec("flask") is not None


class Dashboard:
    def __init__(self, app: Queuety) -> None:
        self._app = app

    def as_view(self) -> Callable[..., HttpResponse]:
        @transaction.non_atomic_requests  # it has connections of its own
        @csrf_exempt  # and its own protection, with its own cookie
        def view(request: HttpRequest, page: str = "") -> HttpResponse:
            return self._serve(request, page)

        # Django's LoginRequiredMiddleware would send a visitor to the site's login, and not the admin's.
        view.login_required = False  # type: ignore[attr-defined]
        return view

    def _serve(self, request: HttpRequest, page: str) -> HttpResponse:
        if (user := getattr(request, "user", None)) is None:
            raise ImproperlyConfigured("the dashboard needs to know the user; add AuthenticationMiddleware")
        if not user.is_authenticated:
            return _to_login(request)
        if not (user.is_active and getattr(user, "is_superuser", False)):
            raise PermissionDenied("Only superusers may see Queuety's dashboard.")
        if not is_installed():
            return HttpResponse(NO_EXTRA, "text/plain", status=501)
        return _call(self._application, _environ(request, page, user.get_username()))

    @cached_property
    def _application(self) -> WSGIApplication:
        """Made on first use, so that workers, which import the URLs for Django's checks, load no Flask."""
        from queuety.web import create_app

        return create_app(self._app, authorize=_role)


def _role(request: Any) -> Literal["admin"] | None:
    return "admin" if request.environ.get(_ADMITTED) else None


def _to_login(request: HttpRequest) -> HttpResponse:
    from django.contrib.auth.views import redirect_to_login  # it imports models that a project may lack

    with suppress(NoReverseMatch):
        return redirect_to_login(request.get_full_path(), reverse("admin:login"))
    return redirect_to_login(request.get_full_path())


def _environ(request: HttpRequest, page: str, username: str) -> WSGIEnvironment:
    """With the scheme and host as Django has them, which knows the project's proxy."""
    return {
        **{name: value for name, value in request.META.items() if isinstance(value, str)},
        "SCRIPT_NAME": _as_wsgi(request.path.removesuffix(page).removesuffix("/")),
        "PATH_INFO": _as_wsgi(f"/{page}"),
        "HTTP_HOST": request.get_host(),
        "CONTENT_LENGTH": str(len(request.body)),
        "HTTP_TRANSFER_ENCODING": "",  # the body has been read whole
        "REMOTE_USER": username,
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
        _ADMITTED: True,
    }


def _as_wsgi(path: str) -> str:
    return path.encode().decode("latin-1")


def _call(application: WSGIApplication, environ: WSGIEnvironment) -> HttpResponse:
    from werkzeug import Response

    answer = Response.from_app(application, environ, buffered=True)
    response = HttpResponse(answer.get_data(), status=answer.status_code)
    del response["Content-Type"]
    for name, value in answer.headers:
        if name.lower() == "set-cookie":  # Django's headers hold one value for each name
            response.cookies.load(value)
        else:
            response[name] = value
    return response
