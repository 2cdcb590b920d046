"""The pytest fixtures. A project names its app in the ini option or the fixture `queuety_app`."""

import os
from collections.abc import Iterator

import pytest

from queuety import loading
from queuety.app import Queuety
from queuety.testing import Captured, Sandbox, capture, sandbox
from queuety.testing.sandboxes import private_server


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "queuety_app", "the app for the queuety fixtures, as module:attribute; default: QUEUETY_APP"
    )


@pytest.fixture
def queuety_app(pytestconfig: pytest.Config) -> Queuety:
    if name := pytestconfig.getini("queuety_app") or os.environ.get("QUEUETY_APP"):
        return loading.load(name)
    pytest.fail("no app is named; set the ini option queuety_app, or write a fixture of that name", False)


@pytest.fixture
def dispatched(queuety_app: Queuety) -> Iterator[Captured]:
    """The app's dispatches, captured with no database."""
    with capture(queuety_app) as captured:
        yield captured


@pytest.fixture(scope="session")
def queuety_server() -> Iterator[str]:
    """The URL of a private database. Override it to use a server of your own."""
    with private_server() as url:
        yield url


@pytest.fixture
def job_queue(queuety_app: Queuety, queuety_server: str) -> Iterator[Sandbox]:
    """The app on empty tables in a real, private database."""
    with sandbox(queuety_app, queuety_server, shared=False) as box:
        yield box
