from dataclasses import replace

import pytest

from queuety.models import Catalog, Closure, Closures, Reason
from queuety_operator.planning import sizing
from queuety_operator.planning.observation import Cause, Fault
from tests.kubernetes_operator.builders import pool, reading, slotted, worker


def size(spec, found, last=None, *, replicas=0, now=0):
    return sizing.size(spec, found, last, replicas=replicas, ready=replicas, now=now)


@pytest.mark.parametrize(
    ("spec", "found", "pods", "reason"),
    [
        ({}, reading(), 0, "No job is ready."),
        ({"minReplicas": 2}, reading(), 2, "No job is ready, and minReplicas is 2."),
        ({"workersPerPod": 4}, reading(ready=9), 3, "0 running and 9 ready jobs need 9 workers."),
        ({}, reading(ready=99), 10, "0 running and 99 ready jobs need 99 workers, but maxReplicas is 10."),
        ({"suspend": True, "minReplicas": 2}, reading(ready=9), 0, "The pool is suspended."),
        (
            {},
            reading(ready=9, closures=Closures([Closure("job", Reason.RATE, 5)])),
            0,
            "No job can run (9 held by rate).",
        ),
        ({}, reading(chores_due=True), 1, "Jobs wait for a worker to recover or release them."),
        (
            {},
            reading(ready=9, catalog=Catalog({}), published=False),
            1,
            "One pod runs to report which jobs its image knows.",
        ),
    ],
)
def test_each_size_comes_with_its_reason(spec, found, pods, reason):
    decided = size(pool(**spec), found)
    assert (decided.pods, decided.reason) == (pods, reason)


@pytest.mark.parametrize(
    ("found", "pods", "reason"),
    [
        (reading(ready=100), 1, "0 running and 100 ready jobs need 100 slots in 1 worker."),
        (reading(slotted("a", 100), ready=1), 2, "100 running and 1 ready jobs need 101 slots in 2 workers."),
        (
            reading(slotted("a", 1, short_of="cpu"), ready=49),
            10,
            "1 running and 49 ready jobs need 50 slots in 50 workers, because 1 worker is short of CPU,"
            " but maxReplicas is 10.",
        ),
        (
            reading(*(slotted(name, 1, short_of="cpu") for name in "abc")),
            3,
            "3 running and 0 ready jobs need 3 slots in 3 workers, because 3 workers are short of CPU.",
        ),
        (
            reading(slotted("a", 10, short_of="memory"), ready=30),
            4,
            "10 running and 30 ready jobs need 40 slots in 4 workers, because 1 worker is short of memory.",
        ),
        (
            replace(reading(worker("a", children=1), ready=3), concurrency=1),
            3,
            "0 running and 3 ready jobs need 3 workers (the image runs with concurrency 1, not 100).",
        ),
    ],
)
def test_with_concurrency_the_reason_speaks_of_slots(found, pods, reason):
    decided = size(pool(concurrency=100), found)
    assert (decided.pods, decided.reason) == (pods, reason)


def test_a_pod_has_the_slots_of_all_its_workers():
    assert size(pool(concurrency=50, workersPerPod=4), reading(ready=401)).pods == 3


def test_the_jobs_that_a_replaced_worker_finishes_add_no_pod():
    found = reading(slotted("a", 100))
    twice = replace(found.backlog, running=found.backlog.running * 2)
    decided = size(pool(concurrency=100), replace(found, backlog=twice))
    assert (decided.pods, decided.demand.running) == (1, 200)


def test_a_retiring_pod_comes_back_for_its_job_if_the_others_are_short_of_cpu():
    found = reading(slotted("a", 1, short_of="cpu"), slotted("b", 1, retiring=True))
    assert size(pool(concurrency=100), found).pods == 2


def test_growth_is_immediate_and_shrinking_waits_for_the_grace():
    last, sizes = None, []
    for now, ready in ((0, 2), (1, 8), (30, 3), (60, 0), (61, 0), (90, 0)):
        last = size(pool(), reading(ready=ready), last, now=now)
        sizes.append(last.pods)
    assert sizes == [2, 8, 8, 8, 3, 0]


def test_a_lower_maximum_and_suspension_do_not_wait_for_the_grace():
    last = size(pool(), reading(ready=8))
    assert size(pool(maxReplicas=2), reading(), last, now=1).pods == 2
    assert size(pool(suspend=True), reading(), last, now=1).pods == 0


def test_after_a_restart_the_grace_starts_again_except_for_pods_that_were_retiring():
    found = reading(worker("a"), worker("b"), worker("c", retiring=True))
    first = size(pool(), found, replicas=3)
    assert (first.pods, first.reason) == (2, "No job is ready, and the idle grace keeps 2 pods.")
    assert size(pool(), found, first, replicas=3, now=60).pods == 0


def test_time_without_a_database_is_not_idle_time():
    blind = sizing.hold(pool(), Fault(Cause.UNREACHABLE, ""), 5)
    assert blind.pods == 5
    assert size(pool(), reading(), blind, replicas=5, now=1000).pods == 5


def test_the_jobs_of_a_terminating_pod_are_no_demand():
    assert size(pool(), reading(worker("a", busy=4, draining=True))).pods == 0


def test_a_job_that_no_pod_has_memory_for_adds_a_pod():
    full = [worker(name, busy=1, short_of_memory=1) for name in "abc"]
    assert size(pool(workersPerPod=4), reading(*full, ready=1)).pods == 4


def test_an_unknown_handler_is_looked_for_ever_less_often():
    spec, last, looks = pool(scaling={"idleGraceSeconds": 0}), None, []
    for now in range(0, 2400, 10):
        up = [worker("a")] if last and last.pods else []
        last = size(spec, reading(*up, ready=50, handler="new"), last, now=now)
        looks += [now] * last.pods
    assert looks == [0, 310, 920, 2130]
    assert size(spec, reading(ready=1, handler="newer"), last, now=2400).pods == 1


@pytest.mark.parametrize(
    ("spec", "replicas", "pods"),
    [
        ({}, 0, 1),
        ({}, 5, 5),
        ({"minReplicas": 3}, None, 3),
        ({"suspend": True}, 0, 0),
        ({"targetRef": {"name": "php"}}, 0, 0),
        ({"database": {"url": "mysql://a@b/c", "migrate": False}}, 0, 0),
    ],
)
def test_missing_tables_wake_a_pod_only_if_it_would_create_them(spec, replicas, pods):
    assert sizing.hold(pool(**spec), Fault(Cause.TABLES, ""), replicas).pods == pods
