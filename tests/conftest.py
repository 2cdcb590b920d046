"""Every test gets an empty database to itself, on a real server that the run starts itself."""

import gc
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pymysql
import pytest
from pymysql.constants import CLIENT

from queuety import Queuety
from queuety.db import migrations
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.rule import demand
from queuety.testing import sql as scratch
from support import servers
from tests.harness.schema import Schema
from tests.harness.site import Site


def pytest_addoption(parser):
    parser.addoption(
        "--server", type=Path, help="the mysqld or mariadbd to test on; default: the installed one"
    )
    parser.addoption("--wheel-python", default=sys.executable, help="the Python to install the wheel in")
    parser.addoption(
        "--django-python", default=sys.executable, help="the Python for tests/contrib/django's projects"
    )


def pytest_collection_modifyitems(items):
    """The first runner starts on the long tests, and the others take its short ones from it."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection, and each worker that looks through the heap, would read all tests


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for variable in [name for name in os.environ if name.startswith("QUEUETY_")]:
        monkeypatch.delenv(variable)


@pytest.fixture(scope="session")
def new_server(pytestconfig):
    return partial(servers.disposable, program=pytestconfig.getoption("server"))


@pytest.fixture(scope="session")
def server(new_server):
    """Far from UTC, so that any use of the server's zone shows. Override it to get a server to break."""
    with new_server("--default-time-zone=+09:30") as server:
        yield server


@pytest.fixture
def empty_schema(server):
    schema = Schema(server)
    yield schema
    schema.disconnect()


@pytest.fixture(scope="session")
def migrated():
    """For each server, the statements that copy a migrated database. That takes a third of the time."""
    return {}


@pytest.fixture(scope="session")
def spare():
    """For each server, the name of a migrated database that a test has left fit for the next."""
    return {}


@pytest.fixture
def sql(request, server, migrated, spare):
    """A migrated database. Emptying one is far quicker than making one, so they are used again.

    A test whose processes outlive it asks for `empty_schema` too, and so gets one that no other will.
    """
    is_shared = "empty_schema" in request.fixturenames
    name = None if is_shared else spare.pop(server, None)
    schema = request.getfixturevalue("empty_schema") if is_shared else Schema(server, name)
    if server not in migrated:
        migrations.migrate(schema.database, take_over=False)
        migrated[server] = schema.dump()
    elif not name:
        for statement in migrated[server]:
            schema.rows(statement)
    before = None if is_shared else schema.fingerprint()
    yield schema
    schema.disconnect()
    with suppress(pymysql.MySQLError):  # the test has broken its server or its tables
        if not is_shared and schema.fingerprint() == before and not schema.is_in_use():
            schema.truncate()
            spare[server] = schema.name
    schema.disconnect()


@pytest.fixture
def database(sql):
    return sql.database


@pytest.fixture
def make_app(sql):
    apps = []

    def make(**settings):
        apps.append(Queuety(database_url=sql.url, **settings))
        return apps[-1]

    yield make
    for app in apps:
        app._database.close()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def site(tmp_path, sql):
    site = Site(tmp_path, sql.url)
    yield site
    site.close()


@pytest.fixture
def flush(app):
    return lambda **options: app.worker(**options).flush()


@pytest.fixture
def slots(database):
    """What the operator would ask for at its next reading."""
    reader = BacklogReader(["default"])
    return lambda: demand(database.run(reader.read), None, 30).slots


@pytest.fixture
def caller(sql):
    """Opens transactions of the app's own. They count rows as those of Django and SQLAlchemy do."""
    opened = []

    def begin():
        opened.append(connection := sql.connect(client_flag=CLIENT.FOUND_ROWS))
        connection.begin()
        return connection

    yield begin
    for connection in opened:
        connection.close()


@pytest.fixture
def pass_time(database):
    return lambda seconds: database.transact(lambda db: scratch.pass_time(db, seconds, signal_timeouts=True))
