"""Making a Queuety app serve a Celery app, when a command or a test names that."""

import sys
from typing import Any

from celery import Celery
from msgspec.structs import asdict

from queuety.app import Queuety
from queuety.contrib.celery import beat, chords, worker
from queuety.contrib.celery.endings import EndingJob
from queuety.contrib.celery.host import DJANGO_APP, Host, uses_our_transport
from queuety.errors import SettingsError
from queuety.settings import Settings


def is_app(found: object) -> bool:
    return isinstance(found, Celery)


def load(celery: Any) -> Queuety:
    celery.loader.init_worker()  # it sets Django up, and imports the tasks
    _require_settings(celery)
    host = Host.of(celery)
    app, registry = host.app, host.app._registry
    if isinstance(registry.adapter, worker.CeleryAdapter):
        if registry.adapter.host is not host:
            raise SettingsError(
                "two Celery apps name the same queuety_app; give each a Queuety app of its own"
            )
        registry.adapter.define_tasks()
        return app
    if not app._has_frameworks_database or sys.modules["django.apps"].apps.is_installed(DJANGO_APP):
        app._on_load()
    chords.define_join(host)
    celery.finalize()
    registry.adapter = adapter = worker.CeleryAdapter(host)
    app._settings = Settings.load({}, asdict(app._settings) | worker.settings(celery.conf))
    app.on_worker_start(adapter.on_worker_start)
    app.on_worker_stop(adapter.on_worker_stop)
    adapter.define_tasks()
    registry.add(EndingJob(host))
    if host.configuration.beat:
        registry.add(beat.job(host))
        for name, entry in beat.entries(host).items():
            registry.add_schedule(beat.schedule(host, name, entry))
    return app


def _require_settings(celery: Any) -> None:
    if not uses_our_transport(celery):
        raise SettingsError(
            "this Celery app publishes to another broker, which would get its retries and next steps; set"
            ' broker_url = "queuety://" and broker_transport = "queuety.contrib.celery:Transport"'
            " (among Django's settings, with your prefix and in upper case)"
        )
    if str(celery.conf.result_backend).startswith("rpc"):
        raise SettingsError(
            'the result backend rpc:// needs a broker; set result_backend = "queuety.contrib.celery:Backend"'
        )
