"""The --app option, and the app that it names."""

import os

import click

from queuety.app import Queuety
from queuety.db.transactions import detached
from queuety.errors import SettingsError
from queuety.loading import load
from queuety.operations import Operations
from queuety.settings import Settings

_KEY = "queuety.app"


def _remember(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta[_KEY] = value


app_option = click.option(
    "--app",
    metavar="MODULE:ATTRIBUTE",
    callback=_remember,
    expose_value=False,
    help="The Queuety app, such as shop.jobs:app. Default: QUEUETY_APP.",
)


def named_app() -> str | None:
    return click.get_current_context().meta.get(_KEY) or Settings.load(os.environ).app


def required_app() -> Queuety:
    if name := named_app():
        return load(name)
    raise SettingsError("no app is named; pass --app module:attribute, or set QUEUETY_APP")


def app_or_empty() -> Queuety:
    """The named app, which may carry its own settings, or else one that has no jobs."""
    name = named_app()
    return load(name) if name else Queuety()


def any_app() -> Queuety:
    """For a command that runs no job. What it changes is committed at once, not on the app's connection."""
    app = app_or_empty()
    click.get_current_context().with_resource(detached())
    return app


def operations() -> Operations:
    return Operations(any_app())
