from hypothesis import given, settings
from hypothesis import strategies as st

from queuety.limits.resources.cpu_window import SAMPLE_SECONDS, Sample, Window

seeded = settings(derandomize=True, deadline=None, database=None)

BUSY = SAMPLE_SECONDS
FRESH = Window()


def ceilings(samples, most, window=FRESH, **sample):
    """Of a worker that always has jobs to take."""
    found = []
    for _ in range(samples):
        window = window.after(Sample(SAMPLE_SECONDS, window.ceiling, **{"finished": 0} | sample), most)
        found.append(window.ceiling)
    return found, window


def test_jobs_that_wait_get_a_thousand_slots_in_ten_samples():
    found, window = ceilings(10, 1000, jobs_cpu=0.001)
    assert (found[:3], found[-1], window.short) == ([3, 7, 15], 1000, False)


def test_a_job_that_computes_stays_alone_and_the_worker_says_so():
    found, window = ceilings(40, 100, jobs_cpu=BUSY)
    assert (set(found), window.short) == ({1}, True)
    found, window = ceilings(40, 100, window, jobs_cpu=0)
    assert (found[:9], found[19], window.short) == ([1] * 9, 100, False)


def test_computing_counts_by_the_share_that_a_crowded_host_gives():
    assert set(ceilings(10, 100, jobs_cpu=BUSY / 4, cores=0.25)[0]) == {1}


def test_a_container_at_its_limit_or_throttled_is_short_whoever_uses_it():
    assert set(ceilings(10, 100, jobs_cpu=0, container_cpu=BUSY / 2, container_cores=0.5)[0]) == {1}
    assert set(
        ceilings(10, 100, jobs_cpu=0, container_cpu=0.001, container_cores=0.5, throttled=True)[0]
    ) == {1}
    assert ceilings(10, 100, jobs_cpu=0, container_cpu=BUSY / 2, container_cores=2)[0][-1] == 100


def test_cheap_jobs_keep_their_slots_on_a_busy_cpu():
    found, window = ceilings(40, 250, jobs_cpu=BUSY, finished=100)
    assert (found[-1], window.short) == (250, False)


def test_after_a_lull_it_opens_from_the_start_again():
    _, window = ceilings(10, 100, jobs_cpu=0)
    for _ in range(8):
        window = window.after(Sample(SAMPLE_SECONDS, 0, 0, 0), 100)
    assert window.ceiling == 1


@seeded
@given(
    st.integers(2, 1000),
    st.lists(st.tuples(st.floats(0.025, 5), st.integers(0, 1000), st.integers(0, 10**4), st.floats(0, 5))),
)
def test_the_ceiling_is_never_below_one_or_above_the_concurrency(most, samples):
    window = Window()
    for seconds, running, finished, cpu in samples:
        window = window.after(Sample(seconds, min(running, most), finished, cpu), most)
        assert 1 <= window.ceiling <= most
