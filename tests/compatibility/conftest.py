import pytest

from support.release import unpack
from tests.compatibility.release import Checkout


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    release = Checkout(unpack(tmp_path_factory.mktemp("release")))
    assert release.python("-c", "import queuety; print(*queuety.__path__)").strip() == release.package
    return release
