"""The manual is held against the code. Its `python` blocks run; a `py` block is a fragment."""

import re
import subprocess
import sys
from pathlib import Path

import click
import msgspec
import pytest

from queuety.cli import queuety
from queuety.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def table(page):
    rows = (line.split("|")[1:-1] for line in (ROOT / "docs" / page).read_text().splitlines())
    return {row[0].strip("` "): row[1].strip() for row in rows if row and row[0].startswith(" `")}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(site, page):
    (script := site.directory / "example.py").write_text("\n".join(examples(page)))
    subprocess.run([sys.executable, script], cwd=site.directory, env=site.environment(app=None), check=True)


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
