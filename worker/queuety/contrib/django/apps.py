"""What one line in INSTALLED_APPS sets up."""

from django.apps import AppConfig
from django.core.checks import register
from django.db.models.signals import post_migrate, pre_migrate
from django.utils.module_loading import autodiscover_modules

from queuety.contrib.django import checks
from queuety.contrib.django.project import app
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
        app._add_middleware()
        autodiscover_modules("jobs", "tasks")
