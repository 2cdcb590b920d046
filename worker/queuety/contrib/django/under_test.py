"""Telling a test database from the real one, and keeping tests out of the real one."""

import sys
from typing import NoReturn

from django.db import connections

from queuety.db.database import Database
from queuety.db.timeouts import Timeouts
from queuety.errors import SettingsError


class Alias:
    """Make it while Django starts, before a test runner points the alias at another database."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._real_database = connections.settings[name]["NAME"]

    @property
    def is_test_database(self) -> bool:
        return tests_run() and connections.settings[self._name]["NAME"] != self._real_database

    @property
    def lacks_test_database(self) -> bool:
        """Tests run, and none has asked for one. A project may name the real one for its tests."""
        named = connections.settings[self._name]["TEST"]["NAME"]
        return tests_run() and not self.is_test_database and named != self._real_database


class OffLimits(Database):
    """Django keeps such tests from its own connections. Ours would run the real queue's jobs."""

    def connect(self) -> NoReturn:
        raise SettingsError(
            "this test has no test database, and would use the real queue; make it a TransactionTestCase,"
            " or mark it with django_db(transaction=True)"
        )

    def with_timeouts(self, timeouts: Timeouts, *, pipelined: bool = False) -> Database:
        return self


def tests_run() -> bool:
    """Whether `setup_test_environment` has been called, as every test runner does."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")
