"""The rule by which a canary's jobs stop or prove its release."""

import random
from itertools import count

import pytest

from benchmarks.autoscaling.releases import Flow, play
from queuety.scaling.sql.attempts import Attempt
from queuety_operator.planning.evidence import Evidence

JOBS = count()


def attempts(story, handler="job"):
    """c and o: the canary or an old pod completes a job. C and O: it fails one."""
    return [
        Attempt(next(JOBS), handler, 1, side in "cC", "Error" if side.isupper() else None) for side in story
    ]


@pytest.mark.parametrize(
    ("story", "is_stopped"),
    [
        ("oC" * 4, False),
        ("oC" * 5, True),
        ("oc" + "oC" * 9, False),
        ("oc" + "oC" * 10, True),
        ("Oc" + "oC" * 12, False),
        ("Oc" + "oC" * 13, True),
        ("OC" * 500, False),  # an outage
        ("o" * 500 + "C" * 500 + "o" * 500, False),  # one during which the old pods were busy
        ("C" * 500, False),  # a handler that the old release lacks
    ],
)
def test_a_handler_stops_a_release_only_where_old_pods_did_better_at_the_same_time(story, is_stopped):
    assert bool(Evidence().after(attempts(story)).culprit()) == is_stopped


def test_one_job_that_keeps_failing_on_the_canary_counts_once():
    again = attempts("C")
    assert not Evidence().after(each for _ in range(50) for each in attempts("o") + again).culprit()


def test_a_backlog_that_the_canary_has_failed_before_an_old_pod_ended_a_job_stops_the_release():
    backlog = attempts("C" * 100)
    rounds = [attempts("o") + backlog for _ in range(5)]
    evidence = Evidence().after(each for round in rounds[:4] for each in round)
    assert (evidence.culprit(), bool(evidence.after(rounds[4]).culprit())) == (None, True)
    has_worked = Evidence().after(attempts("c"))
    assert not has_worked.after(each for round in rounds for each in round).culprit()


@pytest.mark.parametrize(
    ("story", "is_damning"),
    [("CCC", True), ("OoCCCo", True), ("CC", False), ("CCCc", False), ("OCCC", False), ("oCCOCo", False)],
)
def test_a_handler_that_has_never_worked_is_excused_only_by_the_old_pods_failures(story, is_damning):
    assert bool(Evidence().after(attempts(story)).never_working()) == is_damning


def test_more_failing_handlers_take_more_evidence():
    evidence = Evidence().after([*attempts("oC" * 5), *attempts("oC", "other")])
    assert not evidence.culprit()
    assert evidence.after(attempts("oC", "JOB")).culprit().handler == "JOB"


def test_a_release_is_proved_by_fifty_jobs_with_one_of_each_handler_that_has_run_lately():
    evidence = Evidence().after([*attempts("o", "rare"), *attempts("oc" * 49)])
    assert not evidence.proves({"job"})
    evidence = evidence.after(attempts("oc"))
    assert evidence.proves({"job"})  # the release has removed the other
    assert evidence.unproved({"job", "rare"}) == ["rare"]
    evidence = evidence.after(attempts("c", "rare"))
    assert evidence.proves({"job", "rare"})
    assert not evidence.after(attempts("oCoC")).proves({"job", "rare"})
    assert not Evidence().after(attempts("OC" * 100)).proves({"job"})


def test_bad_luck_stops_no_release_and_a_broken_handler_stops_each():
    chance, flow = random.Random(1), Flow(per_second=5, handlers=3, old_pods=2)
    good = [play(flow, lambda *_: 0.05, chance) for _ in range(100)]
    bad = [play(flow, lambda handler, new, _: 1 if new and not handler else 0.05, chance) for _ in range(100)]
    assert sum(trial.is_stopped for trial in good) <= 1
    assert all(trial.is_stopped for trial in bad)
