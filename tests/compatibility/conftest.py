from functools import cache

import pytest

from support.release import COMMIT, unpack
from tests.compatibility.release import Checkout


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    @cache
    def of(commit):
        code = Checkout(unpack(tmp_path_factory.mktemp(commit), commit))
        assert code.python("-c", "import queuety; print(*queuety.__path__)").strip() == code.package
        return code

    return of


@pytest.fixture(scope="session")
def release(checkout):
    return checkout(COMMIT)
