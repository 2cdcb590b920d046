"""The project's one Queuety app, on a database of DATABASES."""

import inspect
import logging
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from queuety.app import Queuety
from queuety.db.database import Database
from queuety.errors import SettingsError
from queuety.jobs.definition import middleware_list
from queuety.jobs.options import DispatchOptions
from queuety.jobs.request import DispatchRequest
from queuety.models import Catalog

try:
    import django
except ImportError as error:
    raise ImportError("queuety.contrib.django needs Django 5.2 or later; install it") from error

from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.core.checks import run_checks
from django.db import connections, transaction
from django.dispatch import Signal
from django.utils.connection import ConnectionProxy
from django.utils.module_loading import import_string

from queuety.contrib.django import addresses, under_test
from queuety.contrib.django.configuration import Configuration, tasks_backends
from queuety.contrib.django.environment import DjangoEnvironment
from queuety.contrib.django.job_modules import JobModules

if TYPE_CHECKING:
    from queuety.pool.context import PoolContext, PoolOptions

log = logging.getLogger("queuety")

_PACKAGE = "queuety.contrib.django"
loaded = Signal()  # sent when a command or a worker has loaded the app, and so has imported the project

_PLACE = ("ENGINE", "HOST", "PORT", "NAME")


class DjangoApp(Queuety):
    """A mistake in `settings.QUEUETY` is raised on use, so that Django starts and its checks report it."""

    _has_frameworks_database = True

    def __init__(self) -> None:
        if not (settings.configured or os.environ.get(ENVIRONMENT_VARIABLE)):
            raise SettingsError(f"Django has no settings; set {ENVIRONMENT_VARIABLE}, as manage.py does")
        self._mistake: str | None = None
        try:
            self._configuration = Configuration.read()
        except SettingsError as error:
            self._configuration, self._mistake = Configuration(), str(error)
        super().__init__(
            connection=self._callers_connection,
            transaction=lambda: transaction.atomic(using=self._alias),
            **self._configuration.overrides,  # type: ignore[arg-type]
        )
        self._transactions.suits_async = False
        self._alias = self._configuration.alias
        self._under_test = under_test.Alias(self._alias)
        self._databases: dict[tuple[object, ...], Database] = {}
        self._has_middleware = False
        self._is_checked = False
        self._find_task: Callable[[str], Any] = lambda path: None  # the Tasks backend puts in how
        self._modules = JobModules(self._registry)
        self._registry.import_more = self._modules.import_third_parties
        self._registry.environment = self._environment = DjangoEnvironment()
        self.on_worker_stop(self._environment.close)

    def _add_middleware(self) -> None:
        """Once Django's models are loaded, since a middleware's module may import them, and this app."""
        if self._has_middleware:  # a test has changed INSTALLED_APPS
            return
        self._has_middleware = True
        try:
            layers = middleware_list(map(_middleware, self._configuration.middleware))
        except (ImportError, TypeError, ValueError) as error:
            self._mistake = f"in settings.QUEUETY, MIDDLEWARE cannot be loaded: {error}"
            return
        for layer in reversed(layers):
            self._registry.wrap_all(layer)

    def _callers_connection(self) -> Any:
        """A proxy, which finds the connection of whichever thread runs the statement."""
        self._find_database()
        return ConnectionProxy(connections, self._alias)

    def _find_database(self) -> Database:
        """Looked up each time, because Django's test runner points the alias at another database."""
        if self._mistake:
            raise SettingsError(self._mistake)
        kind = under_test.OffLimits if self._under_test.lacks_test_database else Database
        place = (kind, *map(connections.settings[self._alias].get, _PLACE))
        if place not in self._databases:
            database = kind(addresses.of_alias(self._alias), self._settings.table_prefix)
            self._databases.setdefault(place, database)
        return self._databases[place]

    def _request(
        self, job: Any, payload: Mapping[str, object] | None, options: DispatchOptions
    ) -> tuple[DispatchRequest, Mapping[str, object]]:
        if not (hasattr(job, "enqueue") and hasattr(job, "module_path")):
            return super()._request(job, payload, options)
        from queuety.contrib.django.tasks_api.task_options import TaskRequest  # Django may lack its Tasks API

        _, arguments = self._identify(job, payload)
        return TaskRequest(job, self._find_task(job.module_path) or job, options, self._registry), arguments

    def _identify(
        self, job: object, payload: Mapping[str, object] | None
    ) -> tuple[str, Mapping[str, object]]:
        """A task of Django's stands for the job that runs it."""
        if not hasattr(job, "enqueue"):
            return super()._identify(job, payload)
        if isinstance(payload, Mapping):
            from queuety.contrib.django.tasks_api.calls import Call  # Django may lack its Tasks API

            Call.from_payload(dict(payload))
        return super()._identify(getattr(job, "module_path", job), payload)

    def _on_load(self) -> None:
        """Does what manage.py does before a command, so that a worker imports the same code either way."""
        if not apps.ready:
            django.setup()
        if not apps.is_installed(_PACKAGE):
            raise SettingsError(f'"{_PACKAGE}" is not in INSTALLED_APPS; add it')
        self._modules.import_third_parties()
        if not self._is_checked:
            _require_no_errors()
            self._is_checked = True
        loaded.send(self)
        self._environment.close()  # a pool forks next, and its workers must not share a connection

    def _context(self, options: "PoolOptions") -> "PoolContext":
        for warning in self._modules.check():
            if not warning.is_silenced():
                log.warning("%s", warning.msg)
        return super()._context(options)

    def _catalog(self) -> Catalog | None:
        self._modules.import_third_parties()
        return super()._catalog()

    def _queue_names(self) -> list[str]:
        listed = (name for backend in tasks_backends() for name in backend.get("QUEUES", ()))
        return list(dict.fromkeys([*super()._queue_names(), *listed]))


def _middleware(given: object) -> object:
    found = import_string(given) if isinstance(given, str) else given
    return found() if inspect.isclass(found) else found


def _require_no_errors() -> None:
    if errors := [each for each in run_checks(databases=[]) if each.is_serious() and not each.is_silenced()]:
        first, more = errors[0], "; `manage.py check` lists them all" * (len(errors) > 1)
        subject = f"{first.obj}: " if first.obj else ""
        raise SettingsError(f"Django's system check {first.id} failed: {subject}{first.msg}{more}")


app = DjangoApp()
