from dataclasses import replace

import pytest

from queuety.models import Profile
from queuety.scaling.rule import Lane
from queuety_operator.planning import patience, sizing
from queuety_operator.planning.objects import Pod
from queuety_operator.planning.patience import StartTimes, Trend
from queuety_operator.planning.spec import ScalingSpec
from tests.kubernetes_operator.builders import pool, reading, worker

QUICK, SLOW = 5, 90


def size(found, last=None, *, start, now=0, grace=None):
    scaling = {"targetLatencySeconds": 30} | ({} if grace is None else {"idleGraceSeconds": grace})
    spec, pods = pool(workersPerPod=4, maxReplicas=50, scaling=scaling), len(found.workers)
    return sizing.size(spec, found, last, replicas=pods, ready=pods, now=now, start_seconds=start)


def full(pods, **backlog):
    return reading(*(worker(f"pod-{each}", busy=4) for each in range(pods)), **backlog)


def measured(*seconds):
    times = StartTimes()
    for each in seconds:
        times = times.after([Pod("a", ready=False, starting=True)]).after([Pod("a", start_seconds=each)])
    return times


@pytest.mark.parametrize(
    ("samples", "seconds"),
    [((), None), ((0,), 1), ((3, 90, 4), 90), ((90, 3, 3, 3, 3, 4), 4), ((3, 5000), 3)],
)
def test_the_start_time_is_the_slowest_of_the_latest_five_that_were_not_stuck(samples, seconds):
    assert measured(*samples).seconds == seconds


def test_a_pod_that_is_ready_again_is_not_measured():
    assert measured(3).after([Pod("a", ready=False)]).after([Pod("a", start_seconds=600)]).seconds == 3


@pytest.mark.parametrize(("trouble", "seconds"), [("Unschedulable", 200), ("ImagePullBackOff", None)])
def test_a_wait_for_a_node_is_part_of_a_start_and_a_failure_is_not(trouble, seconds):
    times = StartTimes().after([Pod("a", ready=False, trouble=trouble)])
    assert times.after([Pod("a", start_seconds=200)]).seconds == seconds


@pytest.mark.parametrize(("interval", "start", "lead"), [(1, None, 2), (1, 15, 17), (10, 15, 26)])
def test_the_lead_covers_a_start_and_the_time_until_the_next_turn(interval, start, lead):
    assert patience.lead_seconds(ScalingSpec(interval, 30), start) == lead


@pytest.mark.parametrize(
    ("target", "start", "grace"),
    [(30, None, 60), (30, 1, 5), (30, 15, 15), (30, 16, 60), (30, 90, 90), (0, 1, 60)],
)
def test_an_unset_grace_follows_from_the_start_time(target, start, grace):
    assert patience.idle_grace(ScalingSpec(1, target), start) == grace


@pytest.mark.parametrize("start", [None, QUICK, SLOW])
@pytest.mark.parametrize("grace", [0, 600])
def test_a_set_grace_is_obeyed(grace, start):
    assert patience.idle_grace(ScalingSpec(1, 30, grace), start) == grace


@pytest.mark.parametrize(("per_second", "spare"), [(0.06, 3), (0, 0), (-0.06, 0)])
def test_the_spare_slots_are_two_thirds_of_what_the_load_gains_while_a_pod_starts(per_second, spare):
    trend = Trend.level(0, 100)
    for now in range(1, 1000):
        trend = trend.after(now, round(100 + per_second * now), SLOW)
    assert trend.spare_slots == spare


def after_a_rise(**options):
    last = None
    for now in range(300):
        last = size(full(1 + now // 30), last, now=now, **options)
    return last


def test_slow_pods_are_started_ahead_of_a_rising_load():
    assert after_a_rise(start=SLOW).reason.endswith("need 40 workers, and the rising load adds 2 spare pods.")


@pytest.mark.parametrize("options", [{"start": QUICK}, {"start": None}, {"start": SLOW, "grace": 90}])
def test_no_other_pool_has_spare_pods(options):
    assert after_a_rise(**options).pods == 10


def test_a_restart_of_the_operator_is_no_rise():
    assert size(full(10), start=SLOW).pods == 10


def test_spare_pods_do_not_outlast_the_grace():
    idle = size(reading(), after_a_rise(start=SLOW), start=SLOW, now=300)
    assert size(reading(), idle, start=SLOW, now=300 + SLOW).pods == 0


def backlog(ready=4, waited=0, has_history=True):
    found = full(2, profiles={"job": Profile(10, 0)} if has_history else {})
    return replace(found, backlog=replace(found.backlog, lanes=(Lane("default", "job", ready, waited),)))


def test_no_slow_pod_is_started_for_a_backlog_that_clears_in_time():
    decided = size(backlog(), start=SLOW)
    assert (decided.pods, decided.needed) == (2, 2)
    assert decided.reason.endswith("need 10 workers, but the present pods will start them in time.")


@pytest.mark.parametrize(
    ("found", "options"),
    [
        (backlog(ready=30), {"start": SLOW}),
        (backlog(waited=26), {"start": SLOW}),
        (backlog(has_history=False), {"start": SLOW}),
        (backlog(), {"start": QUICK}),
        (backlog(), {"start": SLOW, "grace": 90}),
    ],
)
def test_any_other_backlog_adds_pods_at_once(found, options):
    assert size(found, **options).pods > 2
