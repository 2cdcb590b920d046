from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuety.models import Budgets, Catalog, Closure, Closures, Handler, Limits, Pace, Profile, Reason
from queuety.scaling.rule import Backlog, Lane, Load, Peaks, Running, demand, workers_wanted

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def backlog(*lanes, seconds=None, **fields):
    profiles = {} if seconds is None else {lane.handler: Profile(seconds, 0) for lane in lanes}
    return Backlog(("q",), lanes, profiles=profiles, **fields)


def workers(jobs, catalog=None, target=30):
    return demand(jobs, catalog, target).slots


@pytest.mark.parametrize(
    ("ready", "seconds", "target", "expected"),
    [
        (300, 1, 30, 10),
        (301, 1, 30, 11),
        (1, 0, 30, 1),
        (7, 600, 30, 7),  # never more than a worker per job
        (7, None, 30, 7),
        (7, 0.01, 0, 7),
    ],
)
def test_enough_workers_to_start_the_ready_jobs_within_the_target(ready, seconds, target, expected):
    assert workers(backlog(Lane("q", "a", ready), seconds=seconds), target=target) == expected


def test_small_lanes_share_a_worker():
    assert workers(backlog(*(Lane("q", name, 1) for name in "abcdef"), seconds=1)) == 1


def test_a_batch_takes_one_worker_and_other_queues_take_none():
    running = (Running("Q", "a", jobs=50, slots=2), Running("other", "a"))
    assert workers(backlog(running=running)) == 2


def test_jobs_of_other_workers_use_up_a_limit_but_ask_for_no_worker():
    running = (Running("q", "a", "g", "ours"), Running("q", "a", "g", "theirs"))
    jobs = backlog(Lane("q", "a", 100, limits=Limits("g", 3)), running=running)
    assert demand(jobs, None, 30, own={"ours"}).slots == 2


def test_an_abandoned_job_asks_for_one_worker_to_recover_it():
    running = (Running("q", "a", jobs=9, slots=9, abandoned=True),)
    assert workers(backlog(running=running, chores_due=True)) == 1


def test_work_that_cannot_run_adds_nothing_and_is_accounted_for():
    lane = Lane("q", "a", 100)
    paused = demand(backlog(lane, paused=frozenset("q")), None, 30)
    unknown = demand(backlog(lane), Catalog({}), 30)
    closed = demand(backlog(lane, closures=Closures([Closure("a", Reason.THROTTLE, 60)])), None, 30)

    assert (paused.slots, paused.paused) == (0, 100)
    assert (unknown.slots, unknown.unknown) == (0, {"a": 100})
    assert (closed.slots, closed.blocked) == (0, {Reason.THROTTLE: 100})


def test_a_pool_that_ends_unknown_jobs_wakes_for_those_that_no_other_takes():
    lanes = (Lane("q", "a", 100, oldest_seconds=seconds) for seconds in (1, 10))
    assert [workers(backlog(lane), Catalog({}, buries_unknown=True)) for lane in lanes] == [0, 1]
    assert workers(backlog(Lane("q", "a", 100, oldest_seconds=10)), Catalog({})) == 0


@pytest.mark.parametrize("seconds", [None, 0.01, 2, 12])
def test_a_large_backlog_limited_to_five_a_minute_asks_for_one_worker(seconds):
    jobs = backlog(Lane("q", "a", 10_000, 3600, capped=True), seconds=seconds, paces={"a": [Pace(5, 60)]})
    assert workers_wanted(demand(jobs, None, 30), asked=1, started=1) == 1


def test_a_row_without_a_limit_takes_that_of_its_job():
    catalog = Catalog({"a": Handler("a", Limits("g", 3))})
    assert workers(backlog(Lane("q", "A", 100, checked=False)), catalog) == 3


@pytest.mark.parametrize(("cost", "expected"), [(1, 10), (4, 2), (50, 1)])
def test_a_budget_admits_what_fits_and_a_job_too_big_alone(cost, expected):
    catalog = Catalog({"a": Handler("a")}, Budgets(queues={"q": 10}))
    assert workers(backlog(Lane("q", "a", 100, limits=Limits(cost=cost))), catalog) == expected


def test_behind_an_overdue_capped_lane_workers_double_once_they_have_started():
    need = demand(backlog(Lane("q", "a", 10_000, 31, capped=True), seconds=0.003), None, 30)
    assert need.slots == 1
    assert workers_wanted(need, asked=8, started=4) == 8
    assert workers_wanted(need, asked=8, started=8) == 16


def test_workers_short_of_memory_count_only_while_a_job_waits():
    running = (Running("q", "a"),)
    waiting = demand(backlog(Lane("q", "a", 1), running=running), None, 30)
    pod = Load(children=4, busy=1, short_of_memory=3)
    assert workers_wanted(waiting, [pod], asked=4, started=4) == 5
    assert workers_wanted(demand(backlog(running=running), None, 30), [pod], asked=4, started=4) == 1


names = st.sampled_from("abc")
lanes = st.builds(Lane, st.just("q"), names, st.integers(1, 5000))
backlogs = st.builds(
    Backlog,
    st.just(("q",)),
    st.lists(lanes, max_size=5).map(tuple),
    st.lists(st.builds(Running, st.just("q"), names), max_size=5).map(tuple),
    profiles=st.dictionaries(names, st.builds(Profile, st.floats(0, 1000), st.just(0))),
)
targets = st.floats(0.1, 600)


@seeded
@given(backlogs, targets)
def test_every_running_job_has_a_worker_and_no_job_has_two(jobs, target):
    ready, running = sum(lane.ready for lane in jobs.lanes), len(jobs.running)
    assert running + bool(ready) <= workers(jobs, target=target) <= running + ready


@seeded
@given(backlogs, lanes, targets, targets)
def test_more_work_or_a_shorter_target_never_asks_for_fewer(jobs, lane, one, other):
    short, long = sorted((one, other))
    assert workers(replace(jobs, lanes=(*jobs.lanes, lane)), target=long) >= workers(jobs, target=long)
    assert workers(jobs, target=short) >= workers(jobs, target=long)


@seeded
@given(backlogs, st.integers(1, 10), targets)
def test_a_group_never_asks_for_more_than_its_limit(jobs, limit, target):
    grouped = replace(
        jobs,
        lanes=tuple(replace(lane, limits=Limits("g", limit)) for lane in jobs.lanes),
        running=tuple(replace(job, group="G") for job in jobs.running[:limit]),
    )
    assert workers(grouped, target=target) <= limit


@seeded
@given(st.lists(st.tuples(st.integers(1, 20), st.integers(0, 9)), min_size=1), st.integers(0, 60))
def test_the_size_is_the_highest_wanted_during_the_grace(steps, grace):
    peaks, history, now = Peaks(), [], 0
    for pause, size in steps:
        now += pause
        history.append((now, size))
        peaks = peaks.after(now, size, grace)
        assert peaks.highest == max(size for at, size in history if now - at < grace or at == now)
