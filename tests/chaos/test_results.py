import pytest

from chaos import terms
from chaos.checker.findings import Rule
from chaos.records import Ending, FaultKind


def result_of(claim):
    return terms.result(claim.handler, claim.job, claim.token)


@pytest.mark.parametrize(("stored", "broken"), [(0, {Rule.RESULTS}), (1, set())])
def test_the_result_is_that_of_the_claim_that_completed(story, stored, broken):
    story.fault(FaultKind.FREEZE_POOL, 1, 9)
    late = story.claim(1, 0, 7, Ending.CHARGED, handler="answer")
    story.run(late, 0, 9)
    claims = late, story.success(1, 8, 10, "answer")
    story.results[1] = result_of(claims[stored])
    assert story.broken() == broken


def test_a_completed_job_has_not_lost_its_result(story):
    story.success(1, 0, 1, "answer")
    assert story.broken() == {Rule.RESULTS}


def test_the_result_is_not_that_of_another_job_in_the_batch(story):
    story.results[1] = terms.result("answer", 2, story.success(1, 0, 1, "answer").token)
    assert story.broken() == {Rule.RESULTS}


@pytest.mark.parametrize(("kept", "broken"), [(32_000, {Rule.RESULTS}), (None, set())])
def test_a_large_result_is_whole(story, kept, broken):
    story.results[1] = result_of(story.success(1, 0, 1, "answer_large"))[:kept]
    assert story.broken() == broken


def test_a_job_that_stores_no_result_has_none(story):
    story.success(1, 0, 1, "quick")
    story.results[1] = "1:1;"
    assert story.broken() == {Rule.RESULTS}


def test_a_job_whose_cancel_beat_its_completion_has_no_result(story):
    claim = story.claim(1, 0, 2, Ending.CANCELLED, handler="answer")
    story.run(claim, 0, 1)
    story.cancelled_at[1] = 2
    story.cancel(1, 1, 3, True)
    assert story.broken() == set()
    story.results[1] = result_of(claim)
    assert story.broken() == {Rule.RESULTS}
