from dataclasses import replace

import pytest

from chaos import terms
from chaos.checker.findings import Rule
from chaos.records import Dispatch, Fate, WorkflowRow

KEY = 0


@pytest.fixture
def state(story):
    """Of a workflow that went well, a stage each second."""
    state = {}
    for at, stage in enumerate(terms.STAGES):
        for handler, item in stage:
            claim = story.success(len(story.claims), at, at + 1, handler, key=KEY, item=item)
            state.setdefault(handler, []).append(claim.token)
    return state


def broken(story, state, status="completed"):
    dispatches = [Dispatch(range(KEY, KEY + 1), Fate.COMMITTED)]
    return story.broken(dispatches=dispatches, jobs=[], workflows=[WorkflowRow(KEY, status, state)])


def test_a_workflow_that_went_well(story, state):
    assert broken(story, state) == set()


def test_one_that_hangs(story, state):
    assert broken(story, state, "running") == {Rule.WORKFLOWS}


def test_one_that_advanced_twice(story, state):
    story.success(99, 3, 4, "report", key=KEY)
    assert broken(story, state) == {Rule.WORKFLOWS}


def test_one_that_skipped_a_step(story, state):
    del story.runs[1], story.claims[1]
    assert broken(story, state) == {Rule.WORKFLOWS}


def test_one_that_went_on_before_a_parallel_step_had_ended(story, state):
    story.claims[1] = replace(story.claims[1], ended=2.5)
    assert broken(story, state) == {Rule.WORKFLOWS}


def test_one_that_kept_the_wrong_results(story, state):
    assert broken(story, state | {"left": [99]}) == {Rule.WORKFLOWS}
    assert broken(story, state | {"each": state["each"][::-1]}) == {Rule.WORKFLOWS}
