import pytest


@pytest.fixture
def site(site):
    site.define("from queuety.middleware import *\n")
    return site


@pytest.fixture
def two_pools(site):
    return lambda **settings: [site.pool(2, **settings), site.pool(2, **settings)]
