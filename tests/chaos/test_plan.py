import pytest

from chaos import plan, terms


def orders(acts):
    return [order for act in acts for order in (*act.before, *act.during)]


def test_the_seed_decides_the_plan():
    assert plan.draw(1, 2000, 1) == plan.draw(1, 2000, 1) != plan.draw(2, 2000, 1)


@pytest.mark.parametrize("jobs", [1, 100, 10_007])
def test_it_has_exactly_the_jobs_asked_for(jobs):
    assert sum(order.jobs for order in orders(plan.draw(1, jobs, 2))) == jobs


@pytest.mark.parametrize("seed", range(5))
def test_a_single_round_has_every_fault_and_an_outage_longer_than_the_lease(seed):
    acts = plan.draw(seed, 5000, 1)
    assert sorted(act.fault for act in acts) == sorted(plan.FAULTS)
    assert max(act.outage_seconds for act in acts) > terms.LEASE_SECONDS
    assert {order.route for order in orders(acts)} == set(plan.Route)


def test_every_fault_meets_every_kind_of_job():
    kinds = {"quick", "slow", "failing", "grouped", "cheap", "dear", "rated", "locked", plan.WORKFLOW}
    kinds |= {"quick_async", "slow_async", "once", "late", "late_async", *terms.ANSWERS}
    kinds |= {"ordered", "ordered_async", "ordered_expiring", "debounced", "expiring", "fair"}
    kinds |= {"adding", "paged", "paged_async", "paged_once"}
    for act in plan.draw(1, 5000, 1):
        assert {order.handler for order in orders([act]) if order.jobs} == kinds


@pytest.mark.parametrize("option", ["order_key", "debounce_key", "expires", "batched"])
def test_each_option_is_dispatched_singly_and_in_bulk_by_every_route(option):
    ways = {
        (order.route, order.count > 1) for order in orders(plan.draw(1, 10_000, 1)) if getattr(order, option)
    }
    assert ways == {(route, bulk) for route in plan.Route for bulk in (False, True)}


def test_every_fault_meets_each_way_to_steer_a_batch():
    for act in plan.draw(1, 10_000, 1):
        assert set(act.turns) == set(plan.Turn)


def test_every_fault_meets_a_cancel_at_every_moment():
    for act in plan.draw(1, 10_000, 1):
        assert {recall.moment for recall in act.recalls} == set(plan.Moment)
