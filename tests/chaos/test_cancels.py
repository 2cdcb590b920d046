import pytest

from chaos import terms
from chaos.checker.findings import Rule
from chaos.records import Ending, FaultKind, JobRow

BROKEN = {Rule.CANCELS}


@pytest.fixture
def cancelled(story):
    """Job 1 is cancelled at 2, by a call that lasts from 1 to 3."""
    story.cancelled_at[1] = 2
    story.cancel(1, 1, 3, True)
    return story


@pytest.mark.parametrize(
    ("answers", "broken"),
    [
        ([True, False], set()),
        ([None, False], set()),
        ([None, True], set()),
        ([True, True], BROKEN),
        ([False], BROKEN),
        ([False, None], BROKEN),
        ([], BROKEN),
    ],
)
def test_one_call_has_cancelled_a_cancelled_job_though_its_answer_may_be_lost(story, answers, broken):
    story.cancelled_at[1] = 2
    for answer, (asked, returned) in zip(answers, [(1, 3), (4, 5)], strict=False):
        story.cancel(1, asked, returned, answer)
    if answers == [None, True]:  # then the first had no effect
        story.cancelled_at[1] = 4.5
    assert story.broken() == broken


@pytest.mark.parametrize(
    ("returned", "answer", "broken"),
    [(3, False, set()), (3, None, set()), (1, None, set()), (3, True, BROKEN), (1, False, BROKEN)],
)
def test_cancel_returns_false_for_a_job_that_completes_and_only_once_it_has(story, returned, answer, broken):
    story.success(1, 0, 2)
    story.cancel(1, 0, returned, answer)
    assert story.broken() == broken


@pytest.mark.parametrize(("started", "broken"), [(0.5, set()), (2.5, set()), (3.5, BROKEN)])
def test_a_job_may_run_on_but_not_start_once_cancel_has_returned(cancelled, started, broken):
    cancelled.run(cancelled.claim(1, 0, 2, Ending.CANCELLED), started, 4, raised=True, interrupted=True)
    assert cancelled.broken() == broken


def test_a_later_answer_stands_in_for_one_that_was_lost(story):
    story.cancelled_at[1] = 2
    story.cancel(1, 1, 3, None)
    story.cancel(1, 4, 5, False)
    story.run(story.claim(1, 0, 2, Ending.CANCELLED), 6, 7)
    assert story.broken() == BROKEN


def test_a_cancelled_job_is_not_claimed(cancelled):
    cancelled.claim(1, 2.5, 2.6, Ending.REFUNDED)
    assert cancelled.broken() == BROKEN


def test_a_cancelled_job_stays_so(story):
    story.success(1, 0, 3)
    story.cancel(1, 1, 4, None)
    assert story.broken(jobs=[JobRow(1, 1, "completed", 1, 3, cancelled_at=2)]) == BROKEN


@pytest.mark.parametrize(
    ("fault", "renewed", "broken"),
    [
        ((FaultKind.FREEZE_POOL, 0.5, 5, "a"), 0, set()),
        ((FaultKind.STALL, 0.5, 5, None), 0, set()),
        ((FaultKind.FREEZE_POOL, 0.5, 5, "a"), 3.9 - terms.LEASE_SECONDS, BROKEN),
        ((FaultKind.FREEZE_POOL, 0.5, 5, "a"), 4.5, BROKEN),
        ((FaultKind.FREEZE_POOL, 0.5, 5, "b"), 0, BROKEN),
        ((FaultKind.FREEZE_POOL, 2.5, 5, "a"), 0, BROKEN),
        ((FaultKind.FREEZE_POOL, 0.5, 3.5, "a"), 0, BROKEN),
        ((FaultKind.RESTART_SERVER, 0.5, 5, None), 0, BROKEN),
    ],
    ids=["frozen", "stalled", "lapsed", "renewed later", "other pool", "frozen later", "awake", "outage"],
)
def test_only_a_frozen_worker_that_wakes_within_its_lease_may_still_start(cancelled, fault, renewed, broken):
    cancelled.fault(*fault)
    cancelled.run(cancelled.claim(1, 0, 2, Ending.CANCELLED), 4, 4.1)
    assert cancelled.broken(renewals={"a": [renewed], "b": [0]}) == broken


def test_a_freeze_excuses_only_the_claim_that_the_cancel_ended(cancelled):
    cancelled.fault(FaultKind.FREEZE_POOL, 0.5, 5)
    cancelled.run(cancelled.claim(1, 0, 1, Ending.REFUNDED), 4, 4.1)
    assert cancelled.broken(renewals={"a": [0]}) == BROKEN


def test_a_cancelled_job_gets_no_call_of_failed(cancelled):
    assert cancelled.broken(failed_calls={2}) == set()
    assert cancelled.broken(failed_calls={1}) == BROKEN


def test_dependants_are_cancelled_with_no_call_of_their_own_and_never_claimed(cancelled):
    cancelled.parents = {2: 1, 3: 2}
    cancelled.cancelled_at |= {2: 2, 3: 2}
    assert cancelled.broken() == set()
    cancelled.claim(3, 0, 1, Ending.REFUNDED)
    assert cancelled.broken() == BROKEN


def test_a_dependant_of_a_cancelled_job_does_not_run(cancelled):
    cancelled.parents[2] = 1
    cancelled.success(2, 4, 5)
    assert cancelled.broken() == BROKEN


def test_a_dependant_of_a_completed_job_is_not_cancelled(story):
    story.success(1, 0, 1)
    story.parents[2], story.cancelled_at[2] = 1, 2
    assert story.broken() == BROKEN
