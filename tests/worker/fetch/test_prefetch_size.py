from hypothesis import given, settings
from hypothesis import strategies as st

from queuety.worker.fetch.prefetch import PREFETCH_SECONDS, next_mean, prefetch_size

seeded = settings(derandomize=True, deadline=None, database=None)
durations = st.floats(0, 10)


@seeded
@given(durations, st.integers(1, 256), st.none() | st.integers(1, 31), st.integers(1, 32))
def test_a_batch_is_short_and_leaves_the_others_their_share(mean, most, ready, children):
    size = prefetch_size(mean, most, ready=ready, children=children)
    assert 1 <= size <= most
    assert size == 1 or size * mean <= PREFETCH_SECONDS * 1.000001
    assert ready is None or (size - 1) * children < ready


def test_unmeasured_jobs_go_alone_and_quick_ones_do_not():
    assert prefetch_size(None, 256, ready=None, children=1) == 1
    assert prefetch_size(0.005, 256, ready=None, children=1) == 10


@seeded
@given(durations, durations)
def test_the_mean_moves_towards_each_sample(mean, sample):
    assert min(mean, sample) <= next_mean(mean, sample) <= max(mean, sample)
