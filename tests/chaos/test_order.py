import pytest

from chaos import terms
from chaos.checker.findings import Rule
from chaos.records import Ending, Fate, FaultKind


@pytest.fixture
def pair(story):
    """Job 1 is committed before job 2 is dispatched."""
    story.dispatch(1, 0, 1, order_key="k")
    story.dispatch(2, 2, 3, order_key="k")
    return story


@pytest.mark.parametrize(("second", "broken"), [(12, set()), (10.5, {Rule.ORDER}), (5, {Rule.ORDER})])
def test_a_job_starts_when_the_one_before_has_ended(pair, second, broken):
    pair.success(1, 10, 11)
    pair.success(2, second, second + 1)
    assert pair.broken() == broken


def test_a_bulk_dispatch_keeps_its_order(story):
    story.dispatch(1, 0, 1, count=2, order_key="k")
    story.success(2, 5, 6)
    story.success(1, 7, 8)
    assert story.broken() == {Rule.ORDER}


def test_other_keys_run_beside_it(pair):
    pair.dispatch(2, 2, 3, order_key="other")
    pair.success(1, 10, 11)
    pair.success(2, 5, 11)
    assert pair.broken() == set()


@pytest.mark.parametrize(("returned", "fate"), [(4, Fate.COMMITTED), (1, Fate.IN_DOUBT)])
@pytest.mark.parametrize(("ended", "broken"), [(6, set()), (11, {Rule.ORDER})])
def test_open_transactions_run_in_either_order_but_not_at_once(pair, returned, fate, ended, broken):
    pair.dispatch(1, 0, returned, fate, order_key="k")
    pair.success(2, 5, ended)
    pair.success(1, 10, 12)
    assert pair.broken() == broken


def test_a_retry_keeps_its_place(pair):
    pair.run(pair.claim(1, 4, 5, Ending.CHARGED), 4, 5, raised=True)
    pair.success(2, 6, 7)
    pair.success(1, 8, 9)
    assert pair.broken() == {Rule.ORDER}


@pytest.mark.parametrize(("second", "broken"), [(7, set()), (4, {Rule.ORDER})])
def test_a_waiting_job_keeps_its_place_until_it_is_cancelled(pair, second, broken):
    pair.cancelled_at[1] = 6
    pair.cancel(1, 5.9, 6.1, True)
    pair.success(2, second, second + 1)
    assert pair.broken() == broken


@pytest.mark.parametrize(("waited", "broken"), [(terms.STOPPING_SECONDS, set()), (1, {Rule.ORDER})])
def test_the_key_waits_a_while_for_a_cancelled_job_to_stop(pair, waited, broken):
    pair.run(pair.claim(1, 4, 6, Ending.CANCELLED), 4, 30)
    pair.cancelled_at[1] = 6
    pair.cancel(1, 5.9, 6.1, True)
    pair.success(2, 6 + waited, 20)
    assert pair.broken() == broken


@pytest.mark.parametrize(("kind", "overlaps"), [(FaultKind.FREEZE_POOL, False), (FaultKind.READ_ONLY, True)])
def test_only_a_run_in_a_lost_pool_may_outlast_its_turn(pair, kind, overlaps):
    pair.fault(kind, 5, 20)
    pair.run(pair.claim(1, 4, 11, Ending.CHARGED), 4, 20)
    pair.success(1, 12, 13)
    pair.success(2, 14, 15)
    assert (Rule.ORDER in pair.broken()) is overlaps


@pytest.mark.parametrize(("second", "broken"), [(9, set()), (6, {Rule.ORDER})])
def test_a_key_waits_for_its_buried_job_until_that_is_cancelled(pair, second, broken):
    pair.run(pair.claim(1, 4, 5, Ending.CHARGED, handler=terms.BLOCKER), 4, 5, raised=True)
    pair.cancelled_at[1] = 8
    pair.cancel(1, 7.9, 8.1, True)
    pair.success(2, second, second + 1)
    assert pair.broken() == broken
