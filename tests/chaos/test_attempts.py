from dataclasses import replace

import pytest

from chaos.checker.attempts import FAILURE
from chaos.checker.findings import Rule
from chaos.plan import OUTAGES
from chaos.records import Claim, Ending, FaultKind, JobRow
from tests.chaos.story import PID

CUT_SHORT = pytest.mark.parametrize(
    ("ending", "rule"), [(Ending.CHARGED, Rule.ATTEMPTS), (Ending.REFUNDED, Rule.REPEATS)]
)


def cut_short(story, ending, job=1, **claim):
    """Held from 10 to 20 and started, then done by another pool."""
    story.run(story.claim(job, 10, 20, ending, **claim), 11)
    story.success(job, 30, 31)


def test_a_failure_explains_its_attempt_and_the_repeat(story):
    story.run(story.claim(1, 0, 3, Ending.CHARGED), 1, 2, raised=True)
    story.success(1, 4, 5)
    report = story.check()
    assert (report.violations, report.spent, report.repeats) == ([], {FAILURE: 1}, {FAILURE: 1})


@pytest.mark.parametrize("ending", [Ending.CHARGED, Ending.REFUNDED])
@pytest.mark.parametrize(
    "kind", [FaultKind.KILL_CHILD, FaultKind.KILL_POOL, FaultKind.FREEZE_POOL, FaultKind.STALL]
)
def test_a_fault_explains_the_run_that_it_struck(story, kind, ending):
    cut_short(story, ending)
    story.fault(kind, 12, 13, pid=PID)
    report = story.check()
    assert (report.violations, report.repeats) == ([], {kind: 1})
    assert report.spent == ({kind: 1} if ending is Ending.CHARGED else {})


@CUT_SHORT
@pytest.mark.parametrize(
    "fault",
    [
        (FaultKind.KILL_POOL, 8, 9),
        (FaultKind.KILL_POOL, 21, 22),
        (FaultKind.KILL_POOL, 12, 13, "b"),
        (FaultKind.KILL_CHILD, 12, 13, "a", PID + 1),
        (FaultKind.TERMINATE_POOL, 12, 13),
        *((kind, 12, 13, None) for kind in (*OUTAGES, FaultKind.KILL_CONNECTIONS, FaultKind.DELETE_OPERATOR)),
    ],
    ids=str,
)
def test_a_fault_that_missed_or_should_be_harmless_explains_nothing(story, fault, ending, rule):
    cut_short(story, ending)
    story.fault(*fault)
    assert story.broken() == {rule}


@pytest.mark.parametrize(("ending", "broken"), [(Ending.REFUNDED, set()), (Ending.CHARGED, {Rule.ATTEMPTS})])
def test_a_prefetch_lost_with_its_pool_costs_nothing(story, ending, broken):
    cut_short(story, ending, prefetched=True)
    story.fault(FaultKind.KILL_POOL, 12, 13)
    assert story.broken() == broken


def test_a_dead_child_costs_the_rest_of_its_prefetch_nothing(story):
    cut_short(story, Ending.CHARGED, job=1, prefetched=True)
    story.fault(FaultKind.KILL_CHILD, 12, 13, pid=PID)
    assert story.broken() == set()
    story.claim(2, 10, 20, Ending.CHARGED, prefetched=True)
    story.success(2, 32, 33)
    assert story.broken() == {Rule.ATTEMPTS}


def test_no_two_claims_share_a_token(story):
    first = story.claim(1, 0, 5, prefetched=True)
    story.claims.append(second := replace(first, job=2))
    story.run(first, 1, 2)
    story.run(second, 3, 4)
    assert story.broken() == {Rule.FENCING}


@pytest.mark.parametrize(("ending", "broken"), [(Ending.REFUNDED, set()), (Ending.CHARGED, {Rule.ATTEMPTS})])
def test_waiting_costs_nothing(story, ending, broken):
    story.claim(1, 0, 1, ending)
    story.success(1, 2, 3)
    assert story.broken() == broken


@pytest.mark.parametrize("own_run", [{}, {"ended": 9}, {"ended": 5.5, "raised": True}])
def test_a_late_result_must_not_complete_anothers_claim(story, own_run):
    story.fault(FaultKind.FREEZE_POOL, 2, 7)
    story.run(story.claim(1, 0, 3, Ending.CHARGED), 1, 6)
    story.run(story.claim(1, 4, 6, pool="b"), 5, **own_run)
    assert story.broken() == {Rule.FENCING}


def test_a_late_failure_must_not_be_charged_to_anothers_claim(story):
    story.fault(FaultKind.FREEZE_POOL, 2, 7)
    story.run(story.claim(1, 0, 3, Ending.CHARGED), 1, 6, raised=True)
    story.run(story.claim(1, 4, 6, Ending.CHARGED, pool="b"), 5, 8, raised=True)
    story.success(1, 9, 10)
    assert story.broken() == {Rule.ATTEMPTS}


def test_a_claim_is_good_for_one_run(story):
    story.run(story.success(1, 0, 5), 2, 3)
    assert story.broken() == {Rule.REPEATS}


def test_a_run_needs_a_claim_that_was_committed(story):
    story.run(Claim(1, 99, "quick", "a", False, 0, 1, None), 0, 1)
    story.success(1, 2, 3)
    assert story.broken() == {Rule.REPEATS}


def test_the_row_counts_the_attempts_that_were_made(story):
    story.success(1, 0, 1)
    assert story.broken(jobs=[JobRow(1, 1, "completed", 2, 3)]) == {Rule.ATTEMPTS}


def test_no_job_gets_more_attempts_than_it_has(story):
    for at in range(3):
        story.run(story.claim(1, at, at + 1, Ending.CHARGED), at, at + 1, raised=True)
    story.success(1, 4, 5)
    assert story.broken() == {Rule.ATTEMPTS}


@pytest.mark.parametrize(("second", "broken"), [(Ending.REFUNDED, set()), (Ending.CHARGED, {Rule.ATTEMPTS})])
def test_a_lost_pool_costs_at_most_one_job_an_attempt(story, second, broken):
    cut_short(story, Ending.CHARGED, job=1)
    cut_short(story, second, job=2)
    story.fault(FaultKind.KILL_POOL, 12, 13)
    assert story.broken() == broken
