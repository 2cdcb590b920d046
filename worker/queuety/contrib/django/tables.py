"""Our tables under Django's `migrate`, and between its tests."""

import sys
from typing import Any, TextIO

from django.core.management import CommandError
from django.db import connections

from queuety.contrib.django.project import DjangoApp
from queuety.db import migrations
from queuety.errors import QueuetyError


class Tables:
    def __init__(self, app: DjangoApp) -> None:
        self._app = app

    def migrate(self, using: str, verbosity: int = 1, stdout: TextIO | None = None, **_: Any) -> None:
        if not self._is_ours(using):
            return
        try:
            applied = migrations.migrate(self._app._database, take_over=False)
        except QueuetyError as error:
            raise CommandError(str(error)) from None
        if applied and verbosity:
            (stdout or sys.stdout).write(f"Queuety's tables are now at version {applied[-1]}.\n")

    def planned(self, using: str) -> str | None:
        """What `migrate` would do to them, if anything."""
        if not self._is_ours(using):
            return None
        try:
            found = self._app._database.run(migrations.version)
        except QueuetyError as error:
            raise CommandError(str(error)) from None
        if found >= migrations.VERSION:
            return None
        if found:
            return f"Upgrade Queuety's tables from version {found} to {migrations.VERSION}"
        return "Create Queuety's tables"

    def empty_after_a_test(self, using: str, **details: Any) -> None:
        """A TransactionTestCase ends with `flush`, which knows only models, and sends this with no plan.

        Data migrations send it too, so nothing is deleted unless a test runner has made the database.
        """
        if "plan" not in details and self._is_ours(using) and self._app._under_test.is_test_database:
            self._app._database.transact(migrations.empty_tables)

    def _is_ours(self, alias: str) -> bool:
        """Another engine is for the system check to report. A project that tests on SQLite silences that."""
        return alias == self._app._alias and connections[alias].vendor == "mysql"
