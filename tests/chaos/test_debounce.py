import pytest

from chaos.checker.findings import Rule
from chaos.records import Ending, Fate, JobRow


@pytest.mark.parametrize(
    ("second", "ran", "broken"),
    [
        (Fate.COMMITTED, [2], set()),
        (Fate.COMMITTED, [1, 2], set()),
        (Fate.COMMITTED, [1], {Rule.DEBOUNCE}),
        (Fate.ROLLED_BACK, [1], set()),
        (Fate.ROLLED_BACK, [], {Rule.DEBOUNCE}),
        (Fate.ROLLED_BACK, [1, 2], {Rule.DEBOUNCE}),
        (Fate.IN_DOUBT, [1], set()),
        (Fate.IN_DOUBT, [2], set()),
        (Fate.IN_DOUBT, [], {Rule.DEBOUNCE}),
    ],
)
def test_the_last_committed_update_runs(story, second, ran, broken):
    story.dispatch(1, 0, 1, debounce_key="k")
    story.dispatch(2, 2, 3, second, debounce_key="k")
    for key in ran:
        story.success(key, 4 + key, 5 + key)
    assert story.broken() == broken


@pytest.mark.parametrize(("ran", "broken"), [(3, set()), (2, {Rule.DEBOUNCE})])
def test_the_last_payload_of_a_bulk_dispatch_runs(story, ran, broken):
    story.dispatch(1, 0, 1, count=3, debounce_key="k")
    story.success(ran, 4, 5)
    assert story.broken() == broken


def test_an_update_of_another_key_replaces_nothing(story):
    story.dispatch(1, 0, 1, debounce_key="k")
    story.dispatch(2, 2, 3, debounce_key="other")
    story.success(2, 4, 5)
    assert story.broken() == {Rule.DEBOUNCE}


def test_a_rolled_back_update_must_not_run_even_if_it_leaves_no_row(story):
    story.dispatch(1, 0, 1, Fate.ROLLED_BACK, debounce_key="k")
    story.success(1, 4, 5)
    assert story.broken(jobs=[]) == {Rule.DEBOUNCE}


def test_an_update_is_stored_only_once(story):
    story.dispatch(1, 0, 1, debounce_key="k")
    story.success(1, 4, 5)
    story.success(2, 4, 5, key=1)
    rows = [JobRow(job, 1, "completed", 1, 3) for job in (1, 2)]
    assert story.broken(jobs=rows, dispatches=[story.dispatches[1]]) == {Rule.DEBOUNCE}


@pytest.mark.parametrize(
    ("replaced_at", "attempts", "broken"),
    [(4, 1, set()), (4, 2, {Rule.ATTEMPTS}), (None, 1, {Rule.ATTEMPTS})],
)
def test_only_a_new_payload_gets_all_attempts_again(story, replaced_at, attempts, broken):
    story.run(story.claim(1, 2, 3, Ending.CHARGED), 2, 3, raised=True)
    story.success(1, 5, 6)
    assert story.broken(jobs=[JobRow(1, 1, "completed", attempts, 3, replaced_at=replaced_at)]) == broken


def test_the_runs_of_a_key_never_overlap(story):
    story.dispatch(1, 0, 1, debounce_key="k")
    story.dispatch(2, 4.5, 4.6, debounce_key="k")
    story.success(1, 4, 6)
    story.success(2, 5, 7)
    assert story.broken() == {Rule.ORDER}
