import pytest

from chaos.checker.findings import Rule
from chaos.records import CHECKPOINT, Ending, FaultKind, Step, StepKind, Write

BROKEN = {Rule.CHECKPOINTS}


@pytest.fixture
def claims(story):
    """The first is lost at 7 in a frozen pool, and its run goes on until 9. The second lasts from 8 to 10."""
    story.fault(FaultKind.FREEZE_POOL, 3, 9)
    story.run(lost := story.claim(1, 0, 7, Ending.CHARGED), 0, 9)
    return lost, story.success(1, 8, 10)


def note(story, claim, kind, value, name=CHECKPOINT):
    story.steps.append(Step(claim.job, claim.token, kind, name, value))


def save(story, claim, value, at, name=CHECKPOINT, *, confirmed=True):
    note(story, claim, StepKind.OFFERED, value, name)
    if at is not None:
        story.writes.append(Write(claim.job, name, value, at))
    if confirmed:
        note(story, claim, StepKind.CONFIRMED, value, name)


@pytest.mark.parametrize(("written", "broken"), [(2, set()), (None, set()), (7.5, BROKEN), (9, BROKEN)])
def test_a_worker_that_lost_its_claim_saves_nothing(story, claims, written, broken):
    save(story, claims[0], "a", written, confirmed=False)
    assert story.broken() == broken


def test_a_confirmed_checkpoint_was_saved(story, claims):
    save(story, claims[0], "a", None)
    assert story.broken() == BROKEN


@pytest.mark.parametrize(("found", "broken"), [(None, BROKEN), ("a", BROKEN), ("b", set()), ("c", set())])
def test_an_attempt_starts_from_the_last_confirmed_checkpoint_or_the_one_in_flight(
    story, claims, found, broken
):
    note(story, claims[1], StepKind.FOUND, found)  # the journal has no order between processes
    save(story, claims[0], "a", 1)
    save(story, claims[0], "b", 2)
    save(story, claims[0], "c", 3, confirmed=False)
    assert story.broken() == broken


@pytest.mark.parametrize(("confirmed", "broken"), [(False, set()), (True, BROKEN)])
def test_once_repeats_only_until_its_record_is_confirmed(story, claims, confirmed, broken):
    save(story, claims[0], "a", 1 if confirmed else None, "charge", confirmed=confirmed)
    save(story, claims[1], "b", None, "charge", confirmed=False)
    assert story.broken() == broken


@pytest.mark.parametrize(("value", "broken"), [("a", set()), ("b", BROKEN)])
def test_once_gives_the_value_that_was_confirmed(story, claims, value, broken):
    save(story, claims[0], "b", 1, "charge", confirmed=False)
    save(story, claims[0], "a", 2, "charge")
    note(story, claims[1], StepKind.CONFIRMED, value, "charge")
    assert story.broken() == broken


@pytest.mark.parametrize(
    ("ending", "broken"), [(Ending.REFUNDED, set()), (Ending.CHARGED, {Rule.CHECKPOINTS, Rule.ATTEMPTS})]
)
def test_a_hand_back_at_a_drain_costs_no_attempt(story, ending, broken):
    story.fault(FaultKind.TERMINATE_POOL, 1, 3)
    story.run(story.claim(1, 0, 2, ending), 0, 2, raised=True, interrupted=True, handed_back=True)
    story.success(1, 3, 4)
    assert story.broken() == broken


@pytest.mark.parametrize(("handed_back", "broken"), [(True, set()), (False, {Rule.RESTARTS, Rule.REPEATS})])
def test_a_job_with_one_attempt_starts_again_only_after_a_hand_back(story, handed_back, broken):
    story.max_attempts[1] = 1
    story.fault(FaultKind.TERMINATE_POOL, 1, 3)
    claim = story.claim(1, 0, 2, Ending.REFUNDED)
    story.run(claim, 0, 2, raised=True, interrupted=True, handed_back=handed_back)
    story.success(1, 3, 4)
    assert story.broken() == broken
