"""Importing the app that a user has named as module:attribute."""

import importlib
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from queuety.app import Queuety
from queuety.errors import QueuetyError, SettingsError


def load(name: str) -> Queuety:
    module_name, _, attribute = name.strip().partition(":")
    directory = Path.cwd()
    if module_name.startswith(("/", "../")):
        directory, module_name = Path(module_name).resolve().parent, Path(module_name).name
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    sys.path.insert(0, str(directory))
    try:
        module = importlib.import_module(module_name)
        app = getattr(module, attribute or "app", None)
        if isinstance(app, Queuety):
            app._on_load()
        app = as_queuety(app)
    except (Exception, SystemExit) as error:
        raise SettingsError(f"cannot import the app {name}: {_explain(error, module_name)}") from None
    if not isinstance(app, Queuety):
        apps = (
            key for key, value in vars(module).items() if isinstance(value, Queuety) or _adapter_of(value)
        )
        found = [f"{module_name}:{key}" for key in apps]
        cure = f"try --app {found[0]}" if found else "name the variable that holds your Queuety()"
        raise SettingsError(f"{module_name} has no Queuety app called {attribute or 'app'}; {cure}")
    return app


def as_queuety(app: Any) -> Any:
    """The Queuety app that serves another library's. Anything else comes back as it is."""
    return adapt(app) if (adapt := _adapter_of(app)) else app


def _adapter_of(app: object) -> Callable[[object], Queuety] | None:
    """For another library's app. A package of contrib/ that is named after it has the module `loading`."""
    for library in dict.fromkeys(kind.__module__.partition(".")[0] for kind in type(app).__mro__):
        if (Path(__file__).parent / "contrib" / library / "loading.py").is_file():
            loading = importlib.import_module(f"queuety.contrib.{library}.loading")
            return loading.load if loading.is_app(app) else None
    return None


def _explain(error: BaseException, module_name: str) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
        return f"there is no module {error.name}; run this in its directory, or install it"
    cause = str(error) if isinstance(error, QueuetyError) else f"{type(error).__name__}: {error}"
    package = str(Path(__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<")) and frame.filename != importlib.__file__
    ]
    return f"{cause} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else cause
