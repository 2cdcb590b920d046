"""The release's examples and the `python` blocks of its manual run on today's code."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import unquote, urlsplit

import pytest

from tests.compatibility.release import CURRENT
from tests.harness.schema import Schema
from tests.harness.site import Site
from tests.test_docs import PAGES, examples


@pytest.fixture
def site(site, release):
    shutil.copytree(release.root / "examples", site.directory, dirs_exist_ok=True)
    return site


def test_the_manual(release, server, sql, tmp_path_factory):
    """A page whose examples are still in today's manual is left to tests/test_docs.py, all but one."""
    tables = sql.dump()

    def failure(page, directory):
        sql = Schema(server)
        for statement in tables:
            sql.rows(statement)
        with closing(Site(directory, sql.url)) as site:
            for name, text in (files := examples(page)).items():
                (directory / name).write_text(text)
            try:
                CURRENT.python(*(["-m", "pytest"] if "pytest.ini" in files else files), site=site, app=None)
            except AssertionError as error:
                return f"{page.name}: {error}"
            finally:
                sql.disconnect()

    todays = [examples(page) for page in PAGES if page.name != "jobs.md"]
    pages = [page for page in release.root.rglob("*.md") if examples(page) and examples(page) not in todays]
    assert pages
    with ThreadPoolExecutor(2) as threads:
        failures = threads.map(failure, pages, [tmp_path_factory.mktemp("page") for _ in pages])
    assert list(filter(None, failures)) == []


@pytest.mark.stress
def test_the_demo(site):
    assert "charged at the second attempt" in CURRENT.python(
        "demo.py", site=site, app=None, database_url=None
    )


def test_the_django_shop(site, sql, monkeypatch):
    url = urlsplit(sql.url)
    login = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "PASSWORD": unquote(url.password)}
    for name, value in (login | {"NAME": sql.name}).items():
        monkeypatch.setenv(f"DB_{name}", str(value))
    site.directory /= "django_shop"
    CURRENT.python("manage.py", "test", "--noinput", site=site, app=None, database_url=None)
    assert sql.count() == 0


def test_every_example_imports_and_the_sqlalchemy_recipe_works(release, site, sql):
    modules = [path.stem for path in (release.root / "examples").glob("*.py")]
    script = (
        f"import {', '.join(modules)};"
        " from with_sqlalchemy import *; Base.metadata.create_all(engine); session = Session(engine);"
        " sign_up(session, 'ada@example.com'); session.commit(); app.worker().flush()"
    )
    CURRENT.python("-c", script, site=site)
    assert sql.column("SELECT welcomed FROM customers") == [1]


def test_the_tracing_recipe(site, sql):
    site.dispatch_many("charge", [{"cents": 1}, {"cents": -1}], max_attempts=1)
    site.run("flush", app="observed:app")
    assert sql.column("SELECT status FROM queuety_jobs ORDER BY id") == ["completed", "buried"]
