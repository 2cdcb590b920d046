import pytest

from chaos.checker.findings import Rule
from chaos.records import Ending, FaultKind


@pytest.fixture
def expiring(story):
    """Job 1 expires between 10 and 11."""
    story.dispatch(1, 0, 1, expires=10)
    return story


def expire(story, at):
    story.cancelled_at[1] = at
    story.expired.add(1)


@pytest.mark.parametrize(("at", "broken"), [(10.5, set()), (9, {Rule.EXPIRY})])
def test_a_job_is_expired_only_when_its_time_has_passed(expiring, at, broken):
    expire(expiring, at)
    assert expiring.broken() == broken


def test_a_job_with_no_expiry_is_never_expired(story):
    expire(story, 20)
    assert story.broken() == {Rule.EXPIRY}


def test_a_job_that_is_logged_as_expired_is_cancelled(expiring):
    expiring.success(1, 2, 3)
    expiring.expired.add(1)
    assert any("is completed" in violation.detail for violation in expiring.check().violations)


def test_a_job_may_expire_between_its_attempts(expiring):
    expiring.run(expiring.claim(1, 2, 3, Ending.CHARGED), 2, 3, raised=True)
    expire(expiring, 12)
    assert expiring.broken() == set()


@pytest.mark.parametrize(("started", "broken"), [(11.5, set()), (14, {Rule.EXPIRY})])
def test_no_job_first_starts_clearly_after_its_expiry(expiring, started, broken):
    expiring.success(1, started, 20)
    assert expiring.broken() == broken


def test_no_retry_starts_after_the_expiry_either(expiring):
    expiring.run(expiring.claim(1, 2, 3, Ending.CHARGED), 2, 3, raised=True)
    expiring.success(1, 20, 21)
    assert expiring.broken() == {Rule.EXPIRY}


@pytest.mark.parametrize(
    ("kind", "broken"), [(FaultKind.FREEZE_POOL, set()), (FaultKind.KILL_SERVER, {Rule.EXPIRY})]
)
def test_only_a_freeze_excuses_a_late_start(expiring, kind, broken):
    expiring.fault(kind, 9, 15)
    expiring.run(expiring.claim(1, 9, 16), 15, 16)
    assert expiring.broken() == broken
