"""The idle workers of a pool take turns to poll for jobs that a group or a budget holds back."""

import math
from types import SimpleNamespace

import pytest

from queuety.models import Reason
from queuety.pool.shared_state.pool import PoolFlags
from queuety.worker.fetch import polling
from queuety.worker.fetch.fetcher import Fetched


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def poll(clock):
    def poll(worker, refusal=Reason.CONCURRENCY, *, seconds=0.01, work=(), unfinished_for=None, grouped=True):
        worker.before()
        clock.now += seconds
        refusals = {refusal} - {None}
        worker.after(Fetched(list(work), refusals, bool(work), False, unfinished_for, math.inf, grouped))

    return poll


@pytest.fixture
def blocked_pair(clock, poll):
    """Two workers of one pool that have found only a full group, and are both due again."""
    context = SimpleNamespace(flags=PoolFlags(), settings=SimpleNamespace(worker_sleep=1))
    pair = polling.Polling(context), polling.Polling(context)
    for worker in pair:
        poll(worker)
    clock.now += 1
    assert [worker.seconds_left for worker in pair] == [0, 0]
    return pair


def test_while_one_polls_the_other_waits_but_not_for_ever(blocked_pair):
    first, second = blocked_pair
    first.before()
    assert second.seconds_left == pytest.approx(0.25)


@pytest.mark.parametrize(("seconds", "pause"), [(0.01, 0.09), (3, 0.25)])
def test_after_a_poll_in_vain_both_pause_by_what_it_cost(blocked_pair, poll, seconds, pause):
    poll(blocked_pair[0], seconds=seconds)
    blocked_pair[1].wake()
    assert blocked_pair[1].seconds_left == pytest.approx(pause)


@pytest.mark.parametrize(
    "found",
    [
        pytest.param({"work": ["a job"]}, id="a job"),
        pytest.param({"refusal": None, "grouped": False}, id="an empty queue"),
        pytest.param({"refusal": Reason.WORKER_MEMORY}, id="a limit of its own"),
        pytest.param({"refusal": Reason.THROTTLE, "grouped": False}, id="a limit with a known end"),
        pytest.param({"unfinished_for": 0}, id="more lanes to look at"),
    ],
)
def test_any_other_finding_lets_the_other_poll_at_once(blocked_pair, poll, found):
    poll(blocked_pair[0], **found)
    assert blocked_pair[1].seconds_left == 0
