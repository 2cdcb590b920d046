from dataclasses import replace

import pytest

from chaos import terms
from chaos.checker.findings import Rule
from chaos.records import Ending, FaultKind


@pytest.mark.parametrize(
    ("fitting", "one_more"), [(["grouped", "grouped"], "grouped"), (["dear", "cheap", "cheap"], "cheap")]
)
def test_a_group_or_budget_may_be_filled_but_not_passed(story, fitting, one_more):
    for job, handler in enumerate(fitting):
        story.success(job, 0, 2, handler)
    story.success(10, 2, 3, one_more)
    assert story.broken() == set()
    story.success(11, 1, 1.5, one_more)
    assert story.broken() == {Rule.LIMITS}


def test_a_lock_has_one_holder_and_binds_only_its_own_key(story):
    story.success(0, 0, 2, "locked")
    story.success(1, 0, 2, "locked")
    assert story.broken() == set()
    story.success(terms.LOCKS, 1, 3, "locked")
    assert story.broken() == {Rule.LIMITS}


@pytest.mark.parametrize("handler", ["contender", "locked"])
@pytest.mark.parametrize(("taken_over", "broken"), [(3, set()), (2.5, {Rule.LIMITS})])
def test_a_run_counts_only_while_its_claim_is_valid(story, handler, taken_over, broken):
    story.fault(FaultKind.FREEZE_POOL, 2, 9)
    story.run(story.claim(0, 0, 3, Ending.CHARGED, handler=handler), 1, 9)
    story.success(terms.LOCKS, taken_over, 4, handler)
    story.success(0, 5, 6, handler)
    assert story.broken() == broken


@pytest.mark.parametrize(
    ("claimed", "started", "broken"),
    [(0.9, 0.9, {Rule.LIMITS}), (1, 1, set()), (0.5, 1.1, set()), (-1.5, 0.5, set())],
    ids=["inside", "after", "perhaps after", "perhaps before"],
)
def test_a_rate_is_passed_by_one_more_start_that_surely_lies_in_the_window(story, claimed, started, broken):
    for job in range(terms.RATE_STARTS):
        story.success(job, 0, 1, "rated")
    claim = story.claim(99, claimed * terms.RATE_SECONDS, 9, handler="rated")
    story.run(claim, started * terms.RATE_SECONDS, 9)
    assert story.broken() == broken


@pytest.mark.parametrize("handler", ["stopping", "locked"])
@pytest.mark.parametrize(("second", "broken"), [(5, set()), (4, {Rule.LIMITS})])
def test_a_cancelled_job_counts_until_it_has_stopped(story, handler, second, broken):
    story.run(story.claim(0, 0, 3, Ending.CANCELLED, handler=handler), 1, 5)
    story.cancelled_at[0] = 3
    story.cancel(0, 2.9, 3.1, True)
    story.success(terms.LOCKS, second, 6, handler)
    assert story.broken() == broken


@pytest.mark.parametrize(
    ("ran_until", "handed_in", "broken"),
    [(1, 1.5, set()), (1, 2.5, {Rule.LIMITS}), (2.5, 1.5, {Rule.LIMITS})],
)
def test_a_claim_counts_until_its_run_has_ended_and_its_result_is_in_the_outbox(
    story, ran_until, handed_in, broken
):
    story.claims[-1] = claim = replace(story.claim(0, 0, 3, handler="contender"), handed_in=handed_in)
    story.run(claim, 0, ran_until)
    story.success(1, 2, 4, "contender")
    assert story.broken() == broken
