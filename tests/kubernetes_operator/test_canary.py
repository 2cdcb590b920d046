"""A release on trial, turn by turn."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace as replace_field

from queuety.db.server_status import Connections
from queuety_operator.planning import budget, canary, manifests, status
from queuety_operator.planning.evidence import Evidence
from queuety_operator.planning.manifests import Rollout, template_key
from queuety_operator.planning.objects import Deployment
from queuety_operator.planning.observation import Canary, Cause, Fault, Problem, Trial, Verdict
from queuety_operator.planning.spec import pod_fields
from tests.kubernetes_operator.builders import (
    CATALOG,
    current,
    deployment,
    observation,
    pod,
    pool,
    reading,
    turn,
    worker,
)
from tests.kubernetes_operator.test_evidence import attempts

SETTINGS = {"release": {"canarySeconds": 300}, "scaling": {"targetLatencySeconds": 0, "idleGraceSeconds": 0}}
OLD, NEW = pool(**SETTINGS), pool(image="shop:2", **SETTINGS)
RUNS_OLD = current(OLD, 1, pod_fields=pod_fields(OLD))
TRIAL, _ = canary.trial_of(NEW, RUNS_OLD, None)


def on_trial(story="", *, found=None, old=1, trial=TRIAL, tried=None, **of_pod):
    pods = (pod(NEW, "canary", canary=TRIAL.key, **of_pod),)
    evidence = Evidence().after(attempts(story))
    seen = Canary(trial, NEW, deployment(1), None, pods, (worker("canary", children=1),), CATALOG, evidence)
    return replace(observation(OLD, found or reading(), old), canary=replace(seen, **tried or {}))


def written(seen):
    made = turn(seen)
    return status.status(status.Report.of(seen, made, seen.deployment, None), {}, datetime.now(UTC))


def held(seen):
    return {each["type"]: each["reason"] for each in written(seen)["conditions"] if each["status"] == "True"}


def test_the_old_pods_stay_as_they_were_made_and_all_else_of_the_spec_applies_to_them():
    old = pool(
        queues=["a"], workersPerPod=3, env=[{"name": "A", "value": "1"}], template={"spec": {"a": None}}
    )
    made = manifests.deployment(old, Rollout("digest"), replicas=1)
    made["metadata"] |= {"resourceVersion": "1", "generation": 1}
    trial, serving = canary.trial_of(pool(maxReplicas=77, **SETTINGS), Deployment.parse(made), None)
    assert trial
    assert (template_key(serving), serving.spec.max_replicas) == (template_key(old), 77)


@pytest.mark.parametrize(
    ("spec", "runs"),
    [
        (pool(image="shop:2"), RUNS_OLD),
        (NEW, None),
        (NEW, replace(RUNS_OLD, pod_fields=None)),
        (NEW, replace(RUNS_OLD, pod_fields='{"queues": 5')),
        (pool(maxReplicas=3, database={"url": "mysql://other@mysql/shop"}, **SETTINGS), RUNS_OLD),
    ],
)
def test_there_is_no_trial_without_the_setting_a_release_before_and_a_change_of_the_pods(spec, runs):
    assert canary.trial_of(spec, runs, None) == (None, spec)


def test_a_stop_outlasts_the_operator_and_a_change_of_the_spec_tries_again():
    stopped = status.remembered(written(on_trial("oC" * 5))).trial
    assert (stopped.verdict, canary.trial_of(NEW, RUNS_OLD, stopped)) == (Verdict.STOPPED, (stopped, OLD))
    changed = replace(NEW, generation=2)
    again, _ = canary.trial_of(changed, RUNS_OLD, stopped)
    assert (again.verdict, again.key == stopped.key) == (Verdict.OPEN, False)
    assert canary.trial_of(changed, RUNS_OLD, TRIAL)[0] == TRIAL


def test_a_stopped_canary_retires_and_the_old_release_goes_on_scaling():
    seen = on_trial("oC" * 5, found=reading(ready=7))
    made = turn(seen)
    assert (made.step.replicas, made.canary_step.replicas, made.canary_step.retiring) == (7, 1, {"canary"})
    assert held(seen).items() >= {("Ready", "Ready"), ("Stalled", "ReleaseStopped")}
    assert "Reconciling" not in held(seen)
    assert "job fails on its canary" in status.summary(NEW, written(seen)).problem
    retired = on_trial(trial=made.trial, tried={"workers": (worker("canary", retired=True),)})
    assert turn(retired).canary_step.replicas == 0


def test_it_passes_once_proved_or_when_its_time_is_up():
    assert turn(on_trial("oc" * 49, ready_seconds=299)).trial.verdict is Verdict.OPEN
    assert held(on_trial("oc" * 49))["Reconciling"] == "Canary"
    assert "completed 49 of 50 jobs" in status.summary(NEW, written(on_trial("oc" * 49))).release
    for seen in (on_trial("oc" * 50), on_trial(ready_seconds=300)):
        assert canary.trial_of(NEW, RUNS_OLD, turn(seen).trial)[1] == NEW
        assert "Progressing" in held(seen)
    assert turn(on_trial("oc" * 50, ready=False)).trial.verdict is Verdict.OPEN


def test_time_alone_passes_no_handler_that_has_only_failed():
    assert turn(on_trial("oCCC", ready_seconds=299)).trial.verdict is Verdict.OPEN
    assert "job has only failed on its canary" in turn(on_trial("oCCC", ready_seconds=300)).trial.message


def test_a_stop_outlasts_the_deployment():
    stopped = status.remembered(written(on_trial("oC" * 5))).trial
    assert canary.trial_of(NEW, None, stopped) == (stopped, OLD)


def test_a_canary_that_cannot_start_gives_the_only_pods_place_back():
    broken = {"ready": False, "trouble": "ImagePullBackOff"}
    assert [turn(on_trial(old=n, **broken)).trial.verdict for n in (1, 0)] == [Verdict.OPEN, Verdict.STOPPED]


def test_the_code_of_an_earlier_trial_does_not_run_for_one_that_is_rejected():
    rejected = {"problem": Problem("DeploymentRejected", "no"), "deployment": deployment(0), "pods": ()}
    assert turn(on_trial(tried=rejected)).canary_step.replicas == 0


def test_a_larger_release_costs_the_old_pods_nothing_once_it_is_stopped_or_if_it_cannot_fit():
    gone = {"pool": pool(concurrency=150, **SETTINGS), "deployment": deployment(0), "pods": (), "workers": ()}
    gone["catalog"] = None
    known = reading(ready=4, catalog=replace_field(CATALOG, connections_per_slot=1))
    for trial, cause in (
        (replace_field(TRIAL, verdict=Verdict.STOPPED), "ReleaseStopped"),
        (TRIAL, "NoRoomForRelease"),
    ):
        seen = replace(on_trial(found=known, trial=trial, tried=gone), connections=Connections(0, 151))
        if trial is TRIAL:
            seen = replace(seen, no_room=budget.no_room_for(gone["pool"].spec, seen, known))
        made = turn(seen)
        assert (made.size.pods, held(seen)["Stalled"], "Ready" in held(seen)) == (4, cause, True)
        assert not (made.canary_step and made.canary_step.replicas)


def test_a_rollback_is_not_finished_while_the_canary_drains():
    finished = turn(observation(OLD, reading(), 1))
    assert turn(on_trial(trial=None), finished).release.pending.reason == "OldPodsDraining"


def test_crashes_stop_it_unless_the_old_pods_or_the_database_are_in_trouble_too():
    crashing = {"ready": False, "trouble": "CrashLoopBackOff", "restarts": 2}
    broken = (pod(OLD, "a", **crashing),)
    assert turn(on_trial(**crashing)).trial.verdict is Verdict.STOPPED
    assert turn(on_trial(**crashing | {"restarts": 1})).trial.verdict is Verdict.OPEN
    assert turn(replace(on_trial(**crashing), pods=broken)).trial.verdict is Verdict.OPEN
    assert turn(on_trial(found=Fault(Cause.UNREACHABLE, "down"), **crashing)).trial.verdict is Verdict.OPEN
    assert turn(on_trial(trial=Trial(TRIAL.template, "another", 1), **crashing)).trial.verdict is Verdict.OPEN
    assert turn(replace(on_trial(), pods=broken)).trial.verdict is Verdict.PASSED


def test_a_pool_at_zero_gets_an_old_pod_to_compare_with_and_a_suspended_one_gets_neither():
    seen = on_trial(old=0, tried={"deployment": None, "pods": (), "workers": ()})
    assert (turn(seen).step.replicas, turn(seen).canary_step.replicas) == (1, 1)
    suspended = replace(seen, pool=pool(suspend=True, **SETTINGS))
    assert (turn(suspended).step.replicas, turn(suspended).canary_step.replicas) == (0, 0)
    assert turn(suspended).trial.verdict is Verdict.OPEN


def test_an_old_pod_makes_room_for_the_canary_at_a_ceiling():
    absent = {"deployment": deployment(0), "pods": (), "workers": ()}

    def sizes(old):
        made = turn(
            replace(on_trial(found=reading(ready=9), old=old, tried=absent), connections=Connections(0, 17))
        )
        return made.size.pods, made.canary_step.replicas

    assert (sizes(3), sizes(2)) == ((2, 0), (2, 1))
    refused = absent | {"deployment": deployment(1, pods=0, failure="exceeded quota: compute")}
    first = turn(on_trial(found=reading(ready=9), old=3, tried=refused))
    assert (
        first.size.pods
        == turn(on_trial(found=reading(ready=9), old=2, trial=first.trial, tried=refused)).size.pods
        == 2
    )
