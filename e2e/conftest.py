"""Fixtures for every scenario. Each folder adds `operator`: the release that serves the site."""

import secrets
from contextlib import suppress

import pytest

from e2e.harness.processes import CommandFailed
from e2e.harness.site import Site


@pytest.fixture(scope="session")
def site():
    with Site.open() as site:
        yield site


@pytest.fixture
def new_pool(site, operator):
    """Makes pools with a database each, for `.create(**spec)`. They go when the test ends."""
    pools = []

    def make():
        pools.append(site.pool(f"pool-{secrets.token_hex(3)}"))
        return pools[-1]

    yield make
    for pool in pools:
        pool.delete()


@pytest.fixture
def pool(new_pool):
    return new_pool()


def pytest_collection_modifyitems(items):
    """xdist first deals two tests to each process, so the long ones go to every other place."""
    for place, item in enumerate([item for item in items if item.get_closest_marker("long")]):
        items.remove(item)
        items.insert(2 * place, item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The cluster is gone by the time anyone reads a failure, so its state goes into the report."""
    report = yield
    site, operator = item.funcargs.get("site"), item.funcargs.get("operator")
    if report.failed and site and operator:
        for namespace, *command in (
            (site.namespace, "get", "qp,deploy,pods", "-o", "wide"),
            (site.namespace, "describe", "qp"),
            (site.namespace, "logs", "--selector=queuety.io/pool", "--prefix", "--tail=20"),
            (operator.namespace, "logs", "deploy/queuety", "--tail=40"),
        ):
            with suppress(CommandFailed):
                report.sections.append((f"kubectl {' '.join(command)}", namespace.kubectl(*command)))
    return report
