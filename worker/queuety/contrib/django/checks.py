"""Django's system checks for what Queuety cannot use. None of them connects to the database."""

import difflib
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.urls import NoReverseMatch, reverse

from queuety.contrib.django import dashboard
from queuety.contrib.django.configuration import uses_our_backend
from queuety.contrib.django.project import app
from queuety.db.address import Address
from queuety.db.login import NoLogin
from queuety.errors import SettingsError
from queuety.models import fold
from queuety.operations import Operations


def check_project(**_: Any) -> list[checks.CheckMessage]:
    if app._mistake:
        return [checks.Error(app._mistake, id="queuety.E001")]
    return [
        *(*app._modules.check(), *_check_database(), *_check_pool()),
        *(*_check_dashboard(), *_check_tasks(), *_check_queues()),
    ]


def _check_database() -> Iterator[checks.CheckMessage]:
    try:
        with suppress(NoLogin):  # as in a build, where a command that needs no database must still work
            _ = app._database.address.tls
    except (SettingsError, ImproperlyConfigured) as error:
        yield checks.Error(" ".join(str(error).split()), id="queuety.E002")
    if not settings.DATABASES.get(app._alias, {}).get("AUTOCOMMIT", True):
        yield checks.Error(
            f"DATABASES[{app._alias!r}] turns AUTOCOMMIT off, so nothing that a job writes or dispatches"
            " would be committed; turn it on, and use atomic()",
            id="queuety.E007",
        )


def _check_pool() -> Iterator[checks.CheckMessage]:
    """The operator gives its pods the URL at which it reads the backlog. The host may be a proxy's."""
    if app._settings.pool and app._settings.database_url:
        with suppress(SettingsError, ImproperlyConfigured, NoLogin):
            watched, used = Address.parse(app._settings.database_url).database, app._database.address.database
            if watched != used:
                yield checks.Error(
                    f"the pool's URL names the database {watched}, but DATABASES puts the jobs in {used};"
                    " make them agree",
                    id="queuety.E006",
                )


def _check_dashboard() -> Iterator[checks.CheckMessage]:
    if not dashboard.is_installed() and getattr(settings, "ROOT_URLCONF", None):
        with suppress(NoReverseMatch):
            reverse("queuety:dashboard")
            yield checks.Warning(dashboard.NO_EXTRA, id="queuety.W001")


def _check_tasks() -> Iterator[checks.CheckMessage]:
    if uses_our_backend():
        try:
            api = import_module("queuety.contrib.django.tasks_api.checks")
        except ImportError as error:
            yield checks.Error(str(error), id="queuety.E003")
        else:
            yield from api.check_backends()


def _check_queues() -> Iterator[checks.CheckMessage]:
    budgets = app._settings.resource_queue_cost_budgets
    known = [*map(fold, Operations(app).queues_of_jobs), "default"] if budgets else []
    for name in budgets:
        if fold(name) not in known:
            nearest = difflib.get_close_matches(name, known, 1, 0)[0]
            yield checks.Warning(
                f"RESOURCE_QUEUE_COST_BUDGETS has the queue {name}, which no job or task names;"
                f" did you mean {nearest}?",
                id="queuety.W002",
            )
