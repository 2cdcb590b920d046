import pytest

from chaos.checker.findings import Rule
from chaos.records import Dispatch, Ending, Fate, JobRow


@pytest.mark.parametrize(
    ("fate", "stored", "broken"),
    [
        (Fate.COMMITTED, [1, 2], set()),
        (Fate.COMMITTED, [1], {Rule.DELIVERY}),
        (Fate.ROLLED_BACK, [], set()),
        (Fate.ROLLED_BACK, [2], {Rule.DELIVERY}),
        (Fate.IN_DOUBT, [], set()),
        (Fate.IN_DOUBT, [1, 2], set()),
        (Fate.IN_DOUBT, [1], {Rule.DELIVERY}),
        (Fate.IN_DOUBT, [2], {Rule.DELIVERY}),
        (Fate.COMMITTED, [1, 2, 3], {Rule.DELIVERY}),
    ],
)
def test_a_dispatch_is_stored_as_its_caller_was_told(story, fate, stored, broken):
    for job in stored:
        story.success(job, 0, 1)
    assert story.broken(dispatches=[Dispatch(range(1, 3), fate)]) == broken


def test_a_rolled_back_job_must_not_run_even_if_it_leaves_no_row(story):
    story.success(1, 0, 1)
    assert story.broken(dispatches=[Dispatch(range(1, 2), Fate.ROLLED_BACK)], jobs=[]) == {Rule.DELIVERY}


@pytest.mark.parametrize("status", ["pending", "processing", "completed", "buried"])
def test_a_job_that_nobody_ran_has_not_ended_whatever_its_row_says(story, status):
    dispatches = [Dispatch(range(1, 2), Fate.COMMITTED)]
    assert story.broken(dispatches=dispatches, jobs=[JobRow(1, 1, status, 0, 3)]) == {Rule.DELIVERY}


def test_a_job_is_completed_only_once(story):
    story.success(1, 0, 1)
    story.success(1, 2, 3)
    assert story.broken() == {Rule.DELIVERY}


@pytest.mark.parametrize(("failures", "broken"), [(2, {Rule.DELIVERY}), (3, set())])
def test_a_job_is_buried_only_with_no_attempt_left(story, failures, broken):
    for at in range(failures):
        story.run(story.claim(1, at, at + 1, Ending.CHARGED), at, at + 1, raised=True)
    assert story.broken() == broken


def test_nothing_is_left_behind(story):
    assert story.broken(leftovers=["the lock a"]) == {Rule.LEFTOVERS}
