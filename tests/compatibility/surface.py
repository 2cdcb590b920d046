"""Prints the public surface of the Queuety that it imports, as JSON: each name with its traits.

The first argument is the release's tree. With --only-shown it leaves out what that manual does not show.
It runs on the release and on today's code, so it imports no module of `queuety` that may move.
"""

import enum
import inspect
import json
import pkgutil
import re
import sys
import tomllib
import typing
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import click
import django.conf
import pymysql
import yaml

import queuety
import queuety.testing
from queuety_operator.metrics import PoolCollector

ROOT = Path(queuety.__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RELEASE, ONLY_SHOWN = Path(sys.argv[1]), "--only-shown" in sys.argv
MANUAL = "\n".join(page.read_text() for page in (RELEASE / "README.md", *RELEASE.glob("docs/**/*.md")))
# The manual says so. Their keys count as keywords.
NEVER_IMPORTED = ("SharedOptions", "JobOptions", "DispatchOptions")
SETTING_VALUES = (0, 0.5, 1, 256, 1000, 86400, "true", "10,60", '{"imports": 20}')
SCHEMA_TRAITS = ("type", "default", "enum", "pattern", "minimum", "maximum")
SCHEMA_TRAITS += ("minLength", "maxLength", "minItems", "maxItems")


def counts(word, text=MANUAL):
    return not ONLY_SHOWN or re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text)


def reference(page):
    """Of this tree's own manual, which tests/test_docs.py holds against its code."""
    return (ROOT / "docs/reference" / page).read_text()


def resolve(path):
    with suppress(ImportError, AttributeError):
        return pkgutil.resolve_name(path)


def import_paths():
    """Those in `import` lines, and in settings such as Django's.

    A `:::` line tells the site where a class is defined. Its reader is shown only the class's name.
    """
    paths = set(re.findall(r"(?<![\w./-])(?<!::: )queuety(?:[.:]\w+)+", MANUAL))
    paths |= set(re.findall(r"^::: (queuety(?:\.middleware|\.testing|\.web)?\.\w+)$", MANUAL, re.M))
    for module, names in re.findall(r"from (queuety[\w.]*) import ([\w, ]+)", MANUAL):
        paths |= {f"{module}.{name.strip()}" for name in names.split(",")}
    for path in sorted(paths):
        if resolve(path):
            yield f"import {path}", {}


def python_names():
    """By their last part, so that a name which has moved is one break, that of its import path."""
    for path, options in re.findall(r"^::: (\S+)\n(.*)", reference("api.md"), re.M):
        name, value = path.rpartition(".")[2], resolve(path)
        if inspect.isfunction(value):
            yield from of_function(name, value)
        elif value and name not in NEVER_IMPORTED:
            yield from of_class(name, value, options)
    app = queuety.Queuety(database_url="mysql://nobody@127.0.0.1/unused")
    for name, value in [
        *((name, getattr(app, name)) for name in dir(app) if name[0] != "_"),
        ("worker()", app.worker()),
    ]:
        if not inspect.ismethod(value):
            yield f"app.{name}", {"type": type(value).__name__}
    (row,) = typing.get_args(typing.get_type_hints(queuety.testing.Sandbox.jobs)["return"])
    for name in attributes(row):
        if counts(name, queuety.testing.Sandbox.jobs.__doc__):
            yield f"Sandbox.jobs().{name}", {}
    if callable(app.job(lambda: None, name="any")):
        yield "Job.__call__", {}
    for name, value in vars(resolve(PROJECT["entry-points"]["pytest11"]["queuety"])).items():
        if "fixture" in type(value).__name__.lower() and counts(name):
            yield f"fixture {name}", {}


def of_class(name, cls, options):
    """`options` are those of its entry in the API reference, which decide what the site shows."""
    bases = [base.__name__ for base in cls.__mro__ if issubclass(base, BaseException)]
    yield name, {"bases": [base for base in bases if counts(base, MANUAL + cls.__doc__)]}
    if inspect.isfunction(cls.__init__) and counts("merge_init_into_class", options):
        yield from of_function(f"{name}.__init__", cls.__init__)
    if issubclass(cls, enum.Enum):
        yield from ((f"{name}.{member.name}", {"default": member.value}) for member in cls)
        return
    if ONLY_SHOWN and "members: false" in options:
        return
    for member in attributes(cls):
        value = getattr(cls, member, None)
        if inspect.isroutine(value) and callable(value):
            if value.__doc__ or not ONLY_SHOWN:
                yield from of_function(f"{name}.{member}", value)
        elif "show_if_no_docstring" in options or isinstance(value, property) or counts(member, cls.__doc__):
            yield f"{name}.{member}", {}


def attributes(cls):
    """Those of the class and of its instances."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("queuety"):
            names |= {*inspect.get_annotations(base), *vars(base)}
            with suppress(OSError, TypeError):  # its __init__ has no source
                names |= set(re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(base.__init__)))
    return sorted(name for name in names if not name.startswith("_"))


def of_function(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield name, {"type": "async" if inspect.iscoroutinefunction(function) else "plain"}
    for position, p in enumerate(parameters):
        if typing.get_origin(p.annotation) is typing.Unpack:
            (options,) = typing.get_args(p.annotation)
            yield from ((f"{name} {option}=", {}) for option in options.__annotations__)
        elif p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{name} {'*' if p.kind is p.VAR_POSITIONAL else '**'}", {}
        else:
            traits = {"required": True} if p.default is p.empty else {"default": repr(p.default)}
            if p.kind is not p.POSITIONAL_ONLY:
                yield f"{name} {p.name}=", traits
            if p.kind is not p.KEYWORD_ONLY:
                yield f"{name} #{position}", traits | {"keyword": p.kind is p.POSITIONAL_ONLY or p.name}


def programs():
    """Each is started as its script would be, and stopped when it hands over to click."""

    class Started(BaseException):
        pass

    def stop(command, *_, **__):
        raise Started(command)

    for name, entry_point in PROJECT["scripts"].items():
        try:
            with patch.object(click.Command, "main", stop):
                resolve(entry_point)()
        except Started as started:
            yield from commands(name, *started.args)


def commands(name, command):
    yield name, {}
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for p in command.params:
        about = p.to_info_dict()
        traits = {
            "required": p.required,
            "default": about["default"],
            "type": [about.get("is_flag"), p.multiple, p.nargs],
            "enum": about["type"].get("choices"),
            "minimum": about["type"].get("min"),
            "maximum": about["type"].get("max"),
        }
        for word in [f"#{arguments.index(p)}"] if p in arguments else [*p.opts, *p.secondary_opts]:
            if p in arguments or counts(word):
                yield f"{name} {word}", {trait: value for trait, value in traits.items() if value is not None}
    for word, inner in getattr(command, "commands", {}).items():
        if name != "queuety-operator" or counts(f"{name} {word}"):  # only the chart runs the others
            yield from commands(f"{name} {word}", inner)


def settings():
    """Each with its default, and with those of some values that it accepts."""

    def accepts(name, value):
        with suppress(queuety.SettingsError):
            return queuety.Queuety(**{name.lower(): str(value)})

    row = r"^\| `(\w+)` \|(.*?)\|(.*)"
    released = re.findall(row, (RELEASE / "docs/reference/settings.md").read_text(), re.M)
    defaults = {
        name: default.strip("` ") for name, default, _ in re.findall(row, reference("settings.md"), re.M)
    }
    for name, default, meaning in released:
        values = (*SETTING_VALUES, default.strip("` "), *re.findall("`(.*?)`", meaning))
        accepted = [value for value in values if accepts(name, value)]
        yield f"QUEUETY_{name}", {"default": defaults.get(name), "enum": accepted}


def operator_metrics():
    for family in PoolCollector([]).collect():
        yield f"metric {family.name}", {"type": family.type, "labels": family._labelnames}
    for name in re.findall(r"`(queuety_\w+)", reference("monitoring.md")):
        yield f"documented metric {name}", {}
    for name in re.findall(r"alert: (\w+)", (ROOT / "charts/queuety/files/alerts.yaml").read_text()):
        yield f"alert {name}", {}


def schema_fields(name, schema, required=False):
    traits = {trait: schema[trait] for trait in SCHEMA_TRAITS if trait in schema}
    yield name, traits | {"required": required}
    for field, inner in schema.get("properties", {}).items():
        yield from schema_fields(f"{name} {field}", inner, field in schema.get("required", ()))
    if "items" in schema:
        yield from schema_fields(f"{name} []", schema["items"])


def pool_fields():
    crd = yaml.safe_load((ROOT / "crds/queuetypools.yaml").read_text())
    names = crd["spec"]["names"]
    for name in (crd["metadata"]["name"], names["kind"], names["singular"], *names["shortNames"]):
        yield f"resource {name}", {}
    for version in crd["spec"]["versions"]:
        if version["served"]:
            yield from schema_fields(f"pool/{version['name']}", version["schema"]["openAPIV3Schema"])


def chart_values():
    def defaults(name, value):
        if isinstance(value, dict) and value:
            for key, inner in value.items():
                yield from defaults(f"{name}.{key}", inner)
        else:
            yield name, {"default": value}

    chart = ROOT / "charts/queuety"
    yield from schema_fields("chart", json.loads((chart / "values.schema.json").read_text()))
    yield from defaults("values", yaml.safe_load((chart / "values.yaml").read_text()))


def set_up_django():
    pymysql.install_as_MySQLdb()
    database = {"ENGINE": "django.db.backends.mysql", "HOST": "127.0.0.1", "NAME": "unused"}
    apps = ["django.contrib.contenttypes", "django.contrib.auth", "queuety.contrib.django"]
    django.conf.settings.configure(DATABASES={"default": database}, INSTALLED_APPS=apps, SECRET_KEY="unused")
    django.setup()


if __name__ == "__main__":
    set_up_django()
    surface = [
        *import_paths(),
        *python_names(),
        *programs(),
        *settings(),
        *operator_metrics(),
        *pool_fields(),
        *chart_values(),
    ]
    json.dump(dict(surface), sys.stdout, default=str)
