"""A real cluster of three nodes."""

import pytest

from queuety.db import connection
from support import servers
from support.clusters import Galera
from support.waiting import eventually
from tests.cli.test_status import run_on


@pytest.fixture(scope="module")
def server(pytestconfig):
    if pytestconfig.getoption("server"):
        pytest.skip("Galera is tried with the installed MariaDB")
    with servers.scratch() as directory, Galera(directory) as cluster:
        yield cluster


def test_status_says_when_connections_go_to_several_nodes(site, sql, server):
    site.pool(1)
    assert "Galera" not in run_on(sql.url, "status")
    server.lead_to_another()
    eventually(lambda: "several Galera nodes" in run_on(sql.url, "status"))


def test_connections_follow_the_writer_and_wait_for_its_commits(database, server, monkeypatch):
    monkeypatch.setattr(connection, "_GALERA_SECONDS", 0.5)
    database.close()

    def node():
        return database.run(lambda db: db.rows("SELECT @@port, @@wsrep_sync_wait"))[0]

    assert node() == (server.primary.port, 7)
    server.lead_to_another()
    eventually(lambda: node() == (server.primary.port, 7))
