import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuety.limits import decisions
from queuety.limits.decisions import PATIENCE_SECONDS, Fit, Room
from queuety.models import Limits, Usage

seeded = settings(derandomize=True, deadline=None, database=None)
sizes = st.integers(0, 1000)


@seeded
@given(st.lists(st.integers(1, 12), min_size=1), st.integers(1, 10), st.integers(1, 5))
def test_admitted_jobs_stay_within_limit_and_budget_unless_one_runs_alone(costs, budget, limit):
    running = []
    for cost in costs:
        usage = Usage(len(running), sum(running), sum(running))
        if decisions.exhausted(Limits("g", limit, cost), usage, budget, None) is None:
            running.append(cost)
    assert 1 <= len(running) <= limit
    assert sum(running) <= budget or len(running) == 1


@seeded
@given(sizes, sizes, sizes, sizes, sizes)
def test_memory_admits_beside_others_only_what_fits(peak, headroom, free, capacity, promised):
    fit = decisions.fit_memory(peak, headroom, Room(free, capacity, promised, alone=False, short_for=1e9))
    assert fit is not Fit.ALONE
    assert (fit is Fit.NOW) == (peak + headroom + promised <= free)


@seeded
@given(sizes, sizes, sizes, sizes)
def test_no_job_waits_for_memory_for_ever(peak, headroom, free, capacity):
    room = Room(free, capacity, 0, alone=True, short_for=PATIENCE_SECONDS)
    assert decisions.fit_memory(peak, headroom, room) in (Fit.NOW, Fit.ALONE)


def test_an_idle_pool_waits_for_memory_that_could_be_freed_but_not_for_a_job_too_big():
    room = Room(free=10, capacity=500, promised=0, alone=True, short_for=0)
    assert decisions.fit_memory(100, 32, room) is Fit.LATER
    assert decisions.fit_memory(600, 32, room) is Fit.ALONE


@seeded
@given(sizes, sizes, sizes, st.integers(1, 1000))
def test_a_fresh_worker_and_a_fresh_run_admit_anything(growth, need, headroom, most):
    assert decisions.fits_worker(growth=growth, peak=need, headroom=headroom, most=most, fresh=True)
    assert decisions.fits_time(mean=need, headroom=headroom, left=0, box=most, fresh=True)
    used = decisions.fits_worker(growth=growth, peak=need, headroom=headroom, most=most, fresh=False)
    assert used == (growth + need + headroom <= most)


def test_a_run_shorter_than_the_headroom_still_starts_quick_jobs():
    assert decisions.fits_time(mean=0.01, headroom=5, left=2, box=3, fresh=False)
    assert not decisions.fits_time(mean=0.01, headroom=5, left=2, box=55, fresh=False)


def test_a_culprit_among_a_hundred_is_alone_after_four_crashes():
    company = [100]
    while company[-1] > 1:
        company.append(decisions.neighbours_after_crash(company[-1]) + 1)
    assert company == [100, 25, 7, 2, 1]


@pytest.mark.parametrize(
    ("max_neighbours", "company", "fits"),
    [
        (0, [], True),
        (None, [None], True),
        (None, [24], False),
        (24, [None], False),
        (1, [24], True),
        (1, [24, 24], False),
        (24, [1, 24], False),
    ],
)
def test_suspects_run_only_with_suspects_and_within_the_smallest_limit(max_neighbours, company, fits):
    assert decisions.fits_company(max_neighbours, company) is fits
