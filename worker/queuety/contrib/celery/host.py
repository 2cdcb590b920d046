"""The Queuety app that serves a Celery app: the one that it names, Django's, or one of its own."""

import os
import socket
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from celery import Celery, _state
from celery.utils.imports import symbol_by_name
from kombu.serialization import prepare_accept_content

from queuety import checks
from queuety.app import Queuety
from queuety.contrib.celery.configuration import Configuration
from queuety.contrib.celery.priorities import Priorities
from queuety.contrib.celery.runs import Run
from queuety.db.callers_connection import has_begun
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import SettingsError
from queuety.jobs.definition import Definition
from queuety.scaling.sql import workers

T = TypeVar("T")

DJANGO_APP = "queuety.contrib.django"

_ATTRIBUTE = "_queuety_host"
_CALLS = ("send_task", "broadcast", "purge")


class Host:
    def __init__(self, celery: Any) -> None:
        self.celery = celery
        self.configuration = Configuration.of(celery.conf)
        self.priorities = Priorities(celery.conf, self.configuration.priorities)
        self.app = _app(self.configuration.app)
        self.jobs: dict[str, Definition] = {}  # by the name of the task
        self.tracers: dict[Any, Any] = {}  # by task
        self.hostname = node_name(workers.new_name(socket.gethostname()))
        self.consumer: object = None  # the sender of signals, in a worker

    @staticmethod
    def of(celery: Any) -> "Host":
        host: Host = vars(celery).get(_ATTRIBUTE) or vars(celery).setdefault(_ATTRIBUTE, Host(celery))
        return host

    @staticmethod
    def for_task(name: str | None = None) -> "Host":
        """A transport is not told its app. It is the caller or the current one, or one that has the task."""
        if (caller := _calling_app()) and uses_our_transport(caller):
            return Host.of(caller)
        current = _state.get_current_app()
        if uses_our_transport(current) and (name is None or name in current.tasks):
            return Host.of(current)
        apps = [
            app for app in (current, *_state._get_active_apps()) if app.configured and uses_our_transport(app)
        ]
        if not apps:
            raise SettingsError(
                "Queuety's transport serves only a Celery app that has it as broker_transport"
            )
        return Host.of(next((app for app in apps if app.finalized and name in app.tasks), apps[0]))

    @property
    def database(self) -> Database:
        return self.app._database

    @property
    def accept(self) -> set[str]:
        """Read each time, since `setup_security` changes it."""
        accept: set[str] = prepare_accept_content(self.celery.conf.accept_content)
        return accept

    def run(self, work: Callable[[Session], T]) -> T:
        """For work that is safe to repeat. Outside a task's body it waits out an outage."""
        if (run := Run.current()) and run.attempt.backend and (run.holds_back or not run.is_in_body):
            return run.attempt.transact(work)
        return self.database.run(work)

    def open_transaction(self) -> Any:
        """The app's connection, if it has one."""
        connection = self.app._transactions.open_connection()
        return connection if connection is not None and has_begun(connection) else None

    def queue_of(self, name: str, task: Any, options: Any = None) -> str:
        """Where its messages go, as far as that does not depend on their arguments."""
        given = {"queue": getattr(task, "queue", None)} | dict(options or {})
        try:
            queue = self.celery.amqp.router.route(given, name, (), {}, task)["queue"].name
        except Exception:  # a router of the app's, which needs them
            queue = self.celery.conf.task_default_queue
        return checks.queue(queue)


def node_name(worker: str) -> str:
    """What Celery calls a worker on that host."""
    return f"celery@{workers.host_of(worker)}"


def uses_our_transport(celery: Any) -> bool:
    transport = celery.conf.broker_transport
    name = transport if isinstance(transport, str) else getattr(transport, "__module__", "")
    return bool(name.strip().startswith(__package__))


def _calling_app() -> Any:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name in _CALLS and frame.f_globals.get("__package__") == "celery.app":
            caller = frame.f_locals["self"]
            return caller if isinstance(caller, Celery) else caller.app
        frame = frame.f_back
    return None


def _app(given: object) -> Queuety:
    if given is not None:
        try:
            app = symbol_by_name(given)
        except (ImportError, AttributeError, ValueError) as error:
            raise SettingsError(f"the Celery setting queuety_app cannot be imported: {error}") from None
        if not isinstance(app, Queuety):
            raise SettingsError(
                'the Celery setting queuety_app must name a Queuety app, as in "shop.jobs:app"'
            )
        return app
    if _is_for_django():
        from queuety.contrib.django import project

        return project.app
    return Queuety()


def _is_for_django() -> bool:
    """Unless it has a URL of its own, and has not asked for Django's database."""
    if "django.conf" not in sys.modules:
        return False
    settings = sys.modules["django.conf"].settings
    if not (settings.configured or os.environ.get("DJANGO_SETTINGS_MODULE")):
        return False
    return DJANGO_APP in settings.INSTALLED_APPS or not os.environ.get("QUEUETY_DATABASE_URL", "").strip()
