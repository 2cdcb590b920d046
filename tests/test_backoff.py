import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queuety.backoff import pause_in_turn, poll_pause, replacement_delay, retry_delay, watch_pause

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("backoff", "delays"),
    [
        ("exponential", [60, 120, 240, 480, 960, 1920, 3600, 3600]),
        ("linear", [60, 120, 180]),
        ("fixed", [60, 60, 60]),
        ((1, 5), [1, 5, 5]),
    ],
)
def test_retry_delays(backoff, delays):
    assert [retry_delay(backoff, n) for n in range(1, len(delays) + 1)] == delays


@seeded
@given(st.floats(0, 1e6), st.floats(0, 1e6), st.floats(0.001, 60))
def test_the_poll_pause_grows_with_the_quiet_up_to_its_bound(idle, more, longest):
    assert 0 < poll_pause(idle, longest) <= poll_pause(idle + more, longest) <= longest


@seeded
@given(st.integers(1, 10**6))
def test_replacement_backs_off_but_never_stalls_a_queue_of_crashing_jobs(crashes):
    assert replacement_delay(crashes, in_job=False) <= replacement_delay(crashes + 1, in_job=False) <= 30
    assert replacement_delay(crashes, in_job=True) <= 1
    assert (replacement_delay(crashes, in_job=False) == 0) == (crashes == 1)


@seeded
@given(st.floats(0, 1e6), st.integers(1, 500), st.floats(0.001, 60))
def test_many_pools_together_watch_no_more_often_than_three_and_worker_sleep_bounds_each(
    quiet, pools, longest
):
    assert watch_pause(quiet, 1, longest) <= min(longest, 0.1)
    assert watch_pause(quiet, pools, longest) <= longest
    assert pools / watch_pause(quiet, pools, 1e9) <= 3.000001 / watch_pause(quiet, 1, 1e9)


@pytest.mark.parametrize("pools", [4, 10, 50])
def test_many_pools_read_at_even_gaps_wherever_each_begins(pools):
    chance, pause = random.Random(pools), watch_pause(60, pools, 1)
    starts = [chance.uniform(100, 200) for _ in range(pools)]
    reads = [start + pause_in_turn(pause, place, pools, start) for place, start in enumerate(starts)]
    assert [round(read / pause * pools) % pools for read in reads] == list(range(pools))
