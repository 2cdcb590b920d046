"""On tables of version 1, today's code asks for `queuety migrate` and changes nothing."""

from contextlib import closing

import pytest

from queuety import SchemaError
from support.release import FORMATS
from tests.compatibility.release import CURRENT
from tests.compatibility.test_formats import contents, tables
from tests.harness.schema import Schema
from tests.harness.site import Site

HISTORY = """
from queuety.cli import queuety
from site_jobs import app, task

queuety.main(["migrate"], standalone_mode=False)
task.dispatch()
task.options(max_attempts=1).dispatch(fail=True)
app.worker().flush()
task.dispatch()
"""


@pytest.fixture(scope="module")
def old(checkout, server, tmp_path_factory):
    sql = Schema(server)
    with closing(Site(tmp_path_factory.mktemp("old"), sql.url)) as site:
        checkout(FORMATS[1]).python("-c", HISTORY, site=site)
        sql.rows("UPDATE queuety_jobs SET completed_at = '2020-01-01' WHERE status = 'completed'")
        yield site, sql
    sql.disconnect()


@pytest.fixture
def site(old):
    site, sql = old
    before = tables(sql), contents(sql)
    yield site
    assert (tables(sql), contents(sql)) == before


def test_a_worker_is_refused(site):
    assert "queuety migrate" in site.run("work", expect=1).stderr


def test_the_other_commands_are_refused(site):
    answers = CURRENT.commands(
        site, ["dispatch task", "status", "list", "retry 2", "pause default", "purge", "recover"]
    )
    refused = [
        line for line, got in answers.items() if got["status"] == 1 and "queuety migrate" in got["stderr"]
    ]
    assert refused == list(answers)


def test_a_plain_dispatch_is_refused(site):
    with pytest.raises(SchemaError, match="queuety migrate"):
        site.dispatch("task")
