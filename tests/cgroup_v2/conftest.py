"""These tests run inside the kernel that __main__.py boots."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from queuety.db.embedded import EmbeddedServer
from support import servers
from tests.cgroup_v2.container import Container

JOBS = '''
    import mmap, subprocess

    def allocate(megabytes):
        """In one system call, since page faults would take a second for each 10 MB."""
        return mmap.mmap(-1, megabytes << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)

    def pause_until(name):
        while not Path(name).exists():
            time.sleep(0.2)  # each system call is dear in this kernel

    @app.job(backoff=[0])
    def holds(mb: int = 1):
        note("start")
        ballast = allocate(mb)
        note("holding")
        pause_until("go")
        note("end")

    @app.job(backoff=[0])
    def grows():
        note("start")
        ballast = []
        while not Path("go").exists():
            ballast.append(allocate(1))
            time.sleep(0.03)
'''


@pytest.fixture(scope="session")
def shared():
    """The one folder of the host that can be written."""
    if "SHARED_WITH_HOST" not in os.environ:
        pytest.fail("these tests need a kernel of their own; run `make test-cgroup-v2`", pytrace=False)
    return Path(os.environ["SHARED_WITH_HOST"])


@pytest.fixture(scope="session")
def server(shared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    shutil.copytree(shared / "server/data", directory / "data")
    # With its defaults for these two, MariaDB does not work in this kernel.
    options = ("--innodb-use-native-aio=0", "--loose-innodb-buffer-pool-size-max=128M")
    with EmbeddedServer(directory, (*servers.QUICK, *options)) as server:
        yield server


@pytest.fixture
def site(site):
    site.define(JOBS)
    return site


@pytest.fixture
def new_container(shared, site):
    made, numbers = [], itertools.count()

    def make(**limits):
        made.append(Container(site, f"container-{next(numbers)}", **limits))
        return made[-1]

    yield make
    for container in made:
        container.remove()
