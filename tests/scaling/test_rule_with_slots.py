"""How a demand in slots becomes a number of workers."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuety.scaling.rule import Backlog, Lane, Load, Running, demand, local_workers_wanted, workers_wanted

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def need(running=0, ready=0):
    lanes = (Lane("q", "a", ready),) if ready else ()
    return demand(Backlog(("q",), lanes, (Running("q", "a", jobs=running, slots=running),)), None, 30)


def pool(*, free=(), cpu=(), memory=(), isolated=(), concurrency=100):
    """Each argument lists the jobs of each worker in that state."""
    held = (*cpu, *memory, *isolated)
    every = (*free, *held)
    return Load(
        children=len(every),
        busy=sum(map(bool, every)),
        concurrency=concurrency,
        busy_slots=sum(every),
        short_of_cpu=len(cpu),
        short_of_memory=len(memory),
        held_slots=sum(concurrency - jobs for jobs in held),
    )


def local(load, ready=0):
    return local_workers_wanted(need(load.busy_slots, ready), load, asked=load.children)


def operated(*pods, ready=0, elsewhere=0):
    running = sum(pod.busy_slots for pod in pods) + elsewhere
    started = sum(pod.children for pod in pods)
    return workers_wanted(need(running, ready), pods, concurrency=100, asked=started, started=started)


@pytest.mark.parametrize(
    ("load", "ready", "expected"),
    [
        pytest.param(pool(), 0, 0, id="nothing"),
        pytest.param(pool(), 250, 3, id="no worker yet"),
        pytest.param(pool(free=[40]), 60, 1, id="waiting jobs fill a worker"),
        pytest.param(pool(free=[100]), 1, 2, id="and then want another"),
        pytest.param(pool(free=[5, 5, 5]), 0, 1, id="few waiting jobs fit into one worker"),
        pytest.param(pool(cpu=[1]), 49, 50, id="computing jobs want a worker each"),
        pytest.param(pool(cpu=[2]), 48, 25, id="or as many as a worker manages"),
        pytest.param(pool(cpu=[80]), 160, 3, id="also where it manages many"),
        pytest.param(pool(cpu=[1] * 9), 0, 9, id="computing workers stay"),
        pytest.param(pool(cpu=[1] * 9, free=[0]), 0, 9, id="also beside an idle one"),
        pytest.param(pool(cpu=[1, 0, 0]), 0, 1, id="a short worker with no job does not"),
        pytest.param(pool(cpu=[1], free=[0] * 9), 50, 2, id="one short among many idle"),
        pytest.param(pool(cpu=[1], free=[100] * 9), 90, 11, id="one short among many full"),
        pytest.param(pool(isolated=[1]), 100, 2, id="a crash costs one worker"),
    ],
)
def test_local_pools_and_the_operator_turn_slots_into_workers_alike(load, ready, expected):
    assert local(load, ready) == operated(load, ready=ready) == expected


def test_memory_adds_pods_at_the_rate_that_the_present_ones_manage():
    assert operated(pool(memory=[10], free=[10]), ready=60) == 8


def test_memory_adds_no_local_worker():
    assert local(pool(memory=[10], free=[10]), ready=600) == 2


def test_jobs_that_run_elsewhere_take_no_local_slot():
    assert local_workers_wanted(need(running=540, ready=60), pool(free=[40]), asked=1) == 1


def test_jobs_that_already_share_a_worker_are_not_counted_as_computing():
    assert operated(pool(cpu=[1]), elsewhere=99) == 2


def test_pods_of_an_earlier_concurrency_count_as_their_replacements_will():
    assert operated(pool(free=[1, 1], concurrency=1), ready=298) == 3


def test_an_overdue_capped_lane_doubles_workers_and_not_slots():
    overdue = replace(need(ready=1), overdue=True)
    assert local_workers_wanted(overdue, pool(free=[0, 0]), asked=2) == 4
    assert workers_wanted(overdue, [pool(free=[0, 0])], concurrency=100, asked=2, started=2) == 4


counts = st.integers(0, 20)


@seeded
@given(counts, counts, counts, counts, counts, counts, st.booleans())
def test_with_one_slot_each_a_local_pool_wants_a_worker_for_each(
    running, ready, busy, idle, short_of_cpu, asked, overdue
):
    wanted = replace(need(running, ready), overdue=overdue)
    load = Load(busy + idle, busy, busy_slots=busy, short_of_cpu=min(short_of_cpu, busy))
    doubled = (2 * asked if busy + idle >= asked else asked) if overdue else 0
    expected = max(running + ready, doubled) - max(running - busy, 0)
    assert local_workers_wanted(wanted, load, asked=asked) == expected


workers = st.lists(st.integers(1, 100), max_size=5)


@seeded
@given(workers, workers, workers, st.integers(0, 1000))
def test_the_workers_have_room_for_the_jobs_and_never_outnumber_them(free, cpu, memory, ready):
    load = pool(free=free, cpu=cpu, memory=memory)
    jobs = load.busy_slots + ready
    assert jobs / 100 <= operated(load, ready=ready) <= jobs
    assert operated(load, ready=ready) <= operated(load, ready=ready + 1)
