"""Reading `settings.QUEUETY`, and our part of `settings.TASKS`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS

from queuety import checks
from queuety.errors import SettingsError, UsageError
from queuety.settings import Settings

_KEYS = ("DATABASE", "MIDDLEWARE", *(name.upper() for name in Settings.__struct_fields__))
# Django hides no URL on its error pages, and its test runner would leave this one on the real database.
_FROM_DATABASES = ("DATABASE_URL", "DATABASE_PASSWORD", "DATABASE_CA")


@dataclass(frozen=True, slots=True)
class Configuration:
    alias: str = DEFAULT_DB_ALIAS
    middleware: Sequence[object] = ()  # each an instance, or the dotted path of one or of a class
    overrides: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def read(cls) -> Self:
        given = getattr(settings, "QUEUETY", {})
        if not isinstance(given, Mapping):
            raise SettingsError('settings.QUEUETY must be a dict, such as {"WORKER_CONCURRENCY": 10}')
        try:
            return cls._of({str(key).upper(): value for key, value in given.items()})
        except UsageError as error:
            raise SettingsError(f"in settings.QUEUETY, {error}") from None

    @classmethod
    def _of(cls, values: dict[str, object]) -> Self:
        checks.known_options("setting", values, _KEYS)
        for key in values.keys() & _FROM_DATABASES:
            raise UsageError(f"{key} has no place; put the database in DATABASES, and its alias in DATABASE")
        alias, middleware = values.pop("DATABASE", DEFAULT_DB_ALIAS), values.pop("MIDDLEWARE", ())
        aliases = list(dict.fromkeys([DEFAULT_DB_ALIAS, *settings.DATABASES]))
        if alias not in aliases:
            raise UsageError(f"DATABASE names no alias of DATABASES; use one of {', '.join(aliases)}")
        if not isinstance(middleware, list | tuple):
            raise UsageError("MIDDLEWARE must be a list; put it in brackets")
        overrides = {key.lower(): value for key, value in values.items()}
        Settings.load({}, overrides)
        return cls(str(alias), middleware, overrides)


def uses_our_backend() -> bool:
    """By its name in TASKS, or through a subclass that has imported it."""
    return bool(tasks_backends()) or "queuety.contrib.django.tasks_api.backend" in sys.modules


def tasks_backends() -> list[Mapping[str, Any]]:
    """The entries of TASKS that name our backend. Reading them needs no Tasks API."""
    entries = getattr(settings, "TASKS", {}).values()
    return [entry for entry in entries if entry.get("BACKEND") == "queuety.contrib.django.Backend"]
