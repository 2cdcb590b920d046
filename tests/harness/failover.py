"""Fixtures for a module whose server is a primary with a replica."""

import pytest

from support import servers
from support.clusters import Pair


@pytest.fixture(scope="session", name="server")
def pair(pytestconfig):
    with servers.scratch() as directory, Pair(directory, pytestconfig.getoption("server")) as pair:
        yield pair


@pytest.fixture
def switch(server, sql):
    """The old primary stays up with its connections, and gets no more changes."""

    def switch():
        sql.disconnect()
        server.switch(is_followed=False)

    yield switch
    server.mend()
