import pytest

from e2e.harness.kube import Namespace
from e2e.harness.release import Release


@pytest.fixture(scope="session")
def operator(site):
    """The chart with its defaults: in a namespace of its own, serving all others."""
    release = Release(Namespace.create(site.namespace.api, "queuety")).count_writes().install()
    yield release
    release.uninstall()
