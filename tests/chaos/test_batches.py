from dataclasses import replace

import pytest

from chaos.checker.findings import Rule
from chaos.records import BatchAction, BatchCall, BatchRow, Callback, Change, Ending, Fate
from chaos.terms import ON_FINISH, ON_SUCCESS

BATCH = 7


@pytest.fixture
def story(story):
    """Jobs 1 and 2 are dispatched as a batch, and job 1 completes at 2."""
    story.dispatch(1, 0, 0, count=2, batched=True)
    story.success(1, 1, 2)
    member(story, 1, pending=0, completed=2)
    return story


def member(story, job, **changes):
    story.batch_of[job] = BATCH
    story.histories.setdefault(job, []).extend(Change(*change) for change in changes.items())


def complete(story):
    story.success(2, 3, 4)
    member(story, 2, pending=0, completed=4)


def bury(story):
    story.max_attempts[2] = 2
    for taken in (2, 3):
        story.run(story.claim(2, taken, taken + 1, Ending.CHARGED), taken, taken + 1, raised=True)
    member(story, 2, pending=0, buried=4)


def retry(story):
    bury(story)
    member(story, 2, pending=6, completed=9)
    story.success(2, 8, 9)


def broken(story, *callbacks, counts=None, **replaced):
    found = [Callback(BATCH, handler, 100 + n, at) for n, (handler, at) in enumerate(callbacks)]
    batches = [BatchRow(BATCH, 1, counts or {"completed": 2})]
    return story.broken(**{"batches": batches, "callbacks": found} | replaced)


@pytest.mark.parametrize("handler", [ON_FINISH, ON_SUCCESS])
@pytest.mark.parametrize(
    ("times", "rules"), [([5], set()), *((t, {Rule.BATCHES}) for t in ([], [5, 6], [3]))]
)
def test_each_callback_is_dispatched_once_and_not_early(story, handler, times, rules):
    complete(story)
    (other,) = {ON_FINISH, ON_SUCCESS} - {handler}
    assert broken(story, (other, 5), *((handler, at) for at in times)) == rules


def test_a_batch_with_a_buried_member_does_not_succeed(story):
    bury(story)
    counts = {"completed": 1, "buried": 1}
    assert broken(story, (ON_FINISH, 5), counts=counts) == set()
    assert broken(story, (ON_FINISH, 5), (ON_SUCCESS, 5), counts=counts) == {Rule.BATCHES}


def test_on_success_starts_after_each_members_run_has_returned(story):
    complete(story)
    story.success(100, 3, 3.5, ON_SUCCESS)
    assert broken(story, (ON_SUCCESS, 5), (ON_FINISH, 5)) == {Rule.BATCHES}


@pytest.mark.parametrize("counts", [{"completed": 3}, {"completed": 2, "pending": -1}])
def test_the_counts_are_those_of_the_jobs(story, counts):
    complete(story)
    assert broken(story, (ON_FINISH, 5), (ON_SUCCESS, 5), counts=counts) == {Rule.BATCHES}


def test_a_retry_brings_on_success_and_no_second_on_finish(story):
    retry(story)
    assert broken(story, (ON_FINISH, 5), (ON_SUCCESS, 9)) == set()
    assert broken(story, (ON_FINISH, 5), (ON_SUCCESS, 9), (ON_FINISH, 9)) == {Rule.BATCHES}


@pytest.mark.parametrize(("returned", "rules"), [(7.5, set()), (6.5, {Rule.BATCHES})])
def test_on_finish_may_pass_a_retry_only_until_that_has_returned(story, returned, rules):
    retry(story)
    calls = [BatchCall(BATCH, BatchAction.RETRY, 5, returned)]
    assert broken(story, (ON_FINISH, 7), (ON_SUCCESS, 9), batch_calls=calls) == rules


def test_a_finished_batch_takes_no_member(story):
    complete(story)
    story.success(3, 7, 8)
    member(story, 3, pending=6, completed=8)
    assert broken(story, (ON_FINISH, 5), (ON_SUCCESS, 9), counts={"completed": 3}) == {Rule.BATCHES}


def test_each_job_of_the_dispatch_is_a_member(story):
    story.success(2, 3, 4)
    assert broken(story, (ON_FINISH, 5), (ON_SUCCESS, 5), counts={"completed": 1}) == {Rule.BATCHES}


def test_a_batch_that_was_rolled_back_leaves_nothing(story):
    complete(story)
    story.dispatch(3, 0, 0, Fate.ROLLED_BACK, batched=True)
    batch = BatchRow(BATCH, 1, {"completed": 2})
    callbacks = [Callback(BATCH, ON_FINISH, 100, 5), Callback(BATCH, ON_SUCCESS, 101, 5)]
    assert story.broken(batches=[batch], callbacks=callbacks) == set()
    callbacks += [replace(each, batch=8) for each in callbacks]
    assert story.broken(batches=[batch], callbacks=callbacks) == {Rule.BATCHES}
    assert story.broken(batches=[batch, BatchRow(8, 3, {})], callbacks=callbacks) == {Rule.BATCHES}


@pytest.mark.parametrize(("batch", "rules"), [(BATCH, set()), (8, {Rule.CANCELS})])
def test_the_cancel_of_a_batch_cancels_only_its_own_members(story, batch, rules):
    story.cancelled_at[2] = 4
    member(story, 2, pending=0, cancelled=4)
    calls = [BatchCall(batch, BatchAction.CANCEL, 3, 5)]
    assert broken(story, (ON_FINISH, 4), counts={"completed": 1, "cancelled": 1}, batch_calls=calls) == rules
