"""Finding the user's app."""

import importlib
import os
import sys
import traceback
from pathlib import Path

import click

from queuety.app import Queuety
from queuety.errors import QueuetyError, SettingsError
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
        return _load(name)
    raise SettingsError("no app is named; pass --app module:attribute, or set QUEUETY_APP")


def any_app() -> Queuety:
    """The named app, which may carry its own settings, or else one that has no jobs."""
    name = named_app()
    return _load(name) if name else Queuety()


def _load(name: str) -> Queuety:
    module_name, _, attribute = name.strip().partition(":")
    directory = Path.cwd()
    if module_name.startswith(("/", "../")):
        directory, module_name = Path(module_name).resolve().parent, Path(module_name).name
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    sys.path.insert(0, str(directory))
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise SettingsError(f"cannot import the app {name}: {_explain(error, module_name)}") from None
    app = getattr(module, attribute or "app", None)
    if not isinstance(app, Queuety):
        found = [f"{module_name}:{key}" for key, value in vars(module).items() if isinstance(value, Queuety)]
        cure = f"try --app {found[0]}" if found else "name the variable that holds your Queuety()"
        raise SettingsError(f"{module_name} has no Queuety app called {attribute or 'app'}; {cure}")
    return app


def _explain(error: BaseException, module_name: str) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
        return f"there is no module {error.name}; run this in its directory, or install it"
    cause = str(error) if isinstance(error, QueuetyError) else f"{type(error).__name__}: {error}"
    package = str(Path(__file__).parent.parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<")) and frame.filename != importlib.__file__
    ]
    return f"{cause} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else cause
