"""What one line in INSTALLED_APPS sets up."""

import logging

from django.apps import AppConfig
from django.conf import settings
from django.core.checks import register
from django.core.management import get_commands
from django.core.signals import request_started
from django.db.models.signals import post_migrate, pre_migrate

from queuety.contrib.django import checks
from queuety.contrib.django.configuration import uses_our_backend
from queuety.contrib.django.project import app, loaded
from queuety.contrib.django.tables import Tables


class QueuetyConfig(AppConfig):
    name = "queuety.contrib.django"
    label = "queuety"

    def ready(self) -> None:
        register(checks.check_project, "queuety")
        tables = Tables(app)
        # Before Django's migrations, which may dispatch jobs.
        pre_migrate.connect(tables.migrate, sender=self, weak=False, dispatch_uid=self.name)
        post_migrate.connect(tables.empty_after_a_test, sender=self, weak=False, dispatch_uid=self.name)
        # Also where an earlier app has its own `migrate`, which ours then extends.
        get_commands()["migrate"] = self.name
        loaded.connect(_prepare_tasks, dispatch_uid=self.name)
        request_started.connect(_note_use, dispatch_uid=self.name)
        app._add_middleware()
        app._modules.import_own()


def _note_use(**_: object) -> None:
    app._transactions.is_in_use = True


def _prepare_tasks(**_: object) -> None:
    if not uses_our_backend():
        return
    # Only such a project has the Tasks API.
    from queuety.contrib.django.tasks_api.api import signals
    from queuety.contrib.django.tasks_api.known_tasks import known_tasks

    known_tasks.add_imported()
    if not settings.LOGGING:
        # Its two lines for each task repeat the worker's own, and many threads queue up to write them.
        logging.getLogger(signals.__package__).setLevel(logging.WARNING)
