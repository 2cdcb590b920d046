import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuety.models import Profile
from queuety.worker.fetch.prefetch import PREFETCH_SECONDS, Prefetch, next_mean

seeded = settings(derandomize=True, deadline=None, database=None)
durations = st.floats(0, 10)


def filled(seconds, slots, room=255):
    """Returns how many wait behind so many running jobs of that length."""
    prefetch, profile = Prefetch(room), Profile(seconds, 0)
    for _ in range(slots):
        prefetch.hold(profile, in_slot=True)
    while prefetch.fits(profile, headroom=0):
        prefetch.hold(profile, in_slot=False)
    return prefetch.jobs - slots


@pytest.mark.parametrize(
    ("seconds", "slots", "waiting"), [(0, 1, 255), (0.004, 1, 11), (0.03, 1, 0), (0.099, 250, 125), (0, 0, 0)]
)
def test_a_worker_holds_about_fifty_milliseconds_of_its_work(seconds, slots, waiting):
    assert filled(seconds, slots) == waiting


@seeded
@given(st.floats(0, 0.2), st.integers(1, 300), st.integers(0, 255))
def test_the_last_to_wait_gets_a_slot_in_time_and_a_fetch_asks_for_as_many(seconds, slots, room):
    waiting = filled(seconds, slots, room)
    assert waiting <= room
    assert waiting * seconds / slots <= PREFETCH_SECONDS
    assert abs(Prefetch(room).expected(seconds, slots) - waiting) <= 1


@pytest.mark.parametrize(("slots", "peak", "fits"), [(1, 130, True), (1, 140, False), (10, 104, False)])
def test_a_job_waits_only_for_a_slot_whose_memory_suits_it(slots, peak, fits):
    prefetch = Prefetch(room=9)
    for _ in range(slots):
        prefetch.hold(Profile(0, 100), in_slot=True)
    assert prefetch.fits(Profile(0, peak), headroom=32) is fits


@seeded
@given(durations, durations)
def test_the_mean_moves_towards_each_sample(mean, sample):
    assert min(mean, sample) <= next_mean(mean, sample) <= max(mean, sample)
