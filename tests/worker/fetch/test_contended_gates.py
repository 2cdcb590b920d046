"""Which gates a fetch begins by waiting for."""

from types import SimpleNamespace

import pytest

from queuety.worker.fetch import contended_gates


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(contended_gates, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def gates(clock):
    return contended_gates.ContendedGates()


def fetch(gates, needed="", busy=""):
    """Each letter is a gate. It claims if none is busy. Returns those that it began by waiting for."""
    awaited = "".join(sorted(gates.before()))
    gates.after(set(needed), set(busy), claimed=not busy)
    return awaited


def test_the_one_gate_in_the_way_is_awaited_while_jobs_need_it(gates):
    fetch(gates, "a", busy="a")
    assert [fetch(gates, needed) for needed in ("a", "ab", "b", "a")] == ["a", "a", "a", ""]


def test_of_several_gates_in_the_way_none_is(gates):
    fetch(gates, "ab", busy="ab")
    assert fetch(gates) == ""


def test_a_job_that_needs_two_gates_does_not_give_up_one_for_the_other(gates):
    fetch(gates, "ab", busy="a")
    assert [fetch(gates, "ab", busy="b"), fetch(gates, "ab")] == ["a", "ab"]


def test_after_a_long_job_the_gate_is_not_awaited(gates, clock):
    fetch(gates, "a", busy="a")
    fetch(gates, "a")
    clock.now += 3600
    assert fetch(gates) == ""


def test_a_wait_that_ran_out_is_logged_and_other_jobs_get_their_chance(gates, clock, caplog):
    fetch(gates, "a", busy="a")
    gates.before()  # the server gives up on this transaction
    clock.now += 5
    assert fetch(gates, "a", busy="a") == ""
    assert caplog.text.count("the lock on a has been held too long") == 1
