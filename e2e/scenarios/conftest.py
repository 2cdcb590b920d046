import pytest

from e2e.harness.release import Release


@pytest.fixture(scope="session")
def operator(site):
    """Each test process has one, so a test may stop or upgrade it, if it leaves it running."""
    return Release.for_own_namespace(site.namespace).install()


@pytest.fixture
def own_site(site):
    """A namespace that no operator serves yet."""
    with site.neighbour() as neighbour:
        yield neighbour
