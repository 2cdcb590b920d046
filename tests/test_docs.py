"""The manual is held against the code. Its `python` blocks run; a `py` block is a fragment, or
Django's, which tests/contrib/django/test_manual.py runs.

A block whose first line names a file is saved under that name, and the others of a page make one script.
"""

import inspect
import pkgutil
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import click
import msgspec
import pytest
import yaml

import queuety as queuety_package
from queuety import middleware, testing, web
from queuety.cli import queuety
from queuety.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
PAGES += [page for code in ("benchmarks", "chaos", "worker") for page in (ROOT / code).rglob("README.md")]


def examples(page):
    files = defaultdict(str)
    blocks = re.findall(r"^```(?:python|ini)\n(?:# (\w+\.\w+)\n)?(.*?)^```", page.read_text(), re.S | re.M)
    for name, text in blocks:
        files[name or "example.py"] += f"{text}\n"
    return files


def reference(page):
    return (ROOT / "docs/reference" / page).read_text()


def table(page):
    rows = (line.split("|")[1:-1] for line in reference(page).splitlines())
    return {row[0].strip("` "): row[1].strip() for row in rows if row and row[0].startswith(" `")}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(site, page):
    for name, text in (files := examples(page)).items():
        (site.directory / name).write_text(text)
    arguments = ["-m", "pytest", "-q"] if "pytest.ini" in files else list(files)
    subprocess.run(
        [sys.executable, *arguments], cwd=site.directory, env=site.environment(app=None), check=True
    )


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], page.name


def test_the_settings_and_their_defaults_are_those_of_the_code():
    documented = table("settings.md")
    assert list(documented) == [field.name.upper() for field in msgspec.structs.fields(Settings)]
    assert (
        Settings.load({f"QUEUETY_{name}": text.strip("`") for name, text in documented.items()}) == Settings()
    )


def test_the_commands_and_their_options_are_those_of_the_code():
    def commands(group, prefix=""):
        for name, command in group.commands.items():
            if isinstance(command, click.Group):
                yield from commands(command, f"{name} ")
            else:
                words = (p.opts[0] if isinstance(p, click.Option) else p.name.upper() for p in command.params)
                yield prefix + name, set(words) - {"--app"}

    documented = {name: set(re.findall("`(.*?)`", text)) for name, text in table("commands.md").items()}
    assert documented == dict(commands(queuety))


def test_the_pools_fields_and_the_charts_values_are_those_of_their_schemas():
    def names(mapping, nested, prefix=""):
        for name, value in mapping.items():
            yield from (
                names(inner, nested, f"{prefix}{name}.")
                if (inner := nested(name, value))
                else [prefix + name]
            )

    def documented(heading):
        section = reference("pool.md").split(f"\n## {heading}")[1].split("\n## ")[0]
        first_cells = re.findall(r"^\| (`.*?) \|", section, re.M)
        return {name for cell in first_cells for name in re.findall("`(.*?)`", cell) if name[0].islower()}

    crd = yaml.safe_load((ROOT / "crds/queuetypools.yaml").read_text())
    fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    spec = names(
        fields["spec"]["properties"],
        lambda name, f: name in ("database", "release", "scaling", "targetRef") and f["properties"],
    )
    assert {name.removeprefix("database.") for name in spec} == {
        *documented("Pods"),
        *documented("Database"),
        *documented("Size"),
    }
    assert set(fields["status"]["properties"]) == documented("Status") | {"conditions"}
    values = yaml.safe_load((ROOT / "charts/queuety/values.yaml").read_text())
    chart = names(values, lambda name, value: name in ("image", "crds") and value)
    assert set(chart) == {name.removesuffix(".*") for name in documented("Chart")}
    web = names(values["web"], lambda name, value: name in ("database", "service", "ingress") and value)
    assert set(web) == documented("Dashboard")


def test_the_api_reference_has_every_public_name_and_each_has_a_docstring():
    listed = re.findall(r"^::: (\S+)", reference("api.md"), re.M)
    for module in queuety_package, middleware, testing, web:
        assert {f"{module.__name__}.{name}" for name in module.__all__} <= set(listed)
    for name in set(listed) - {"queuety.contrib.django.Backend"}:  # importing it needs a Django project
        thing = pkgutil.resolve_name(name)
        assert thing.__doc__ and not thing.__doc__.startswith(f"{thing.__name__}("), name  # a dataclass's own
        if not name.startswith("queuety.middleware"):  # the built-ins' methods are for the worker
            for member_name, member in vars(thing).items():
                if inspect.isfunction(member) or isinstance(member, property):
                    assert member_name.startswith("_") or member.__doc__, f"{name}.{member_name}"
