import psutil
import pytest

from queuety.limits.resources.memory import SystemMemory
from queuety.pool.context import PoolOptions
from queuety.pool.maintenance.memory_meter import MemoryMeter
from tests.limits.resources.test_memory import MB, cgroup


@pytest.fixture
def new_meter(app, tmp_path):
    context = app._context(PoolOptions(("default",), supervised=False))
    yield lambda: MemoryMeter(context, SystemMemory(tmp_path))
    context.shared.wakeup.close()


def test_a_container_is_measured_against_its_limit_and_not_at_every_beat(new_meter, tmp_path):
    cgroup(tmp_path, 2, "", 500, anon=100, cache=300)
    (meter := new_meter()).measure_if_due()
    cgroup(tmp_path, 2, "", 500, anon=200)
    meter.measure_if_due()
    assert (meter.used, meter.limit) == (100 * MB, 500 * MB)


def test_with_no_limit_the_pools_own_processes_are_measured(new_meter):
    (meter := new_meter()).measure_if_due()
    assert meter.used == pytest.approx(psutil.Process().memory_full_info().pss, rel=0.2)
    assert meter.limit is None
