from dataclasses import replace
from datetime import UTC, datetime

import pytest

from queuety_operator.database.credentials import Login
from queuety_operator.planning import status
from queuety_operator.planning.manifests import Strategy
from queuety_operator.planning.objects import CHEAPEST, Pod
from queuety_operator.planning.observation import Cause, Fault, Secrets
from tests.kubernetes_operator.builders import observation, pod, pool, reading, turn, worker

SHOP = pool(minReplicas=2, maxReplicas=5, scaling={"targetLatencySeconds": 0})
NEW = pod(SHOP, "new")
OLD = replace(NEW, name="old", template="before", revision="before")
QUOTA = {"updated": 0, "failure": 'pods "a" is forbidden: exceeded quota: compute'}


def pending(*pods, found=None, spec=SHOP, **deployment):
    live = sum(not each.terminating for each in pods)
    waits = turn(
        observation(spec, found or reading(), live, pods=pods, deployment=deployment)
    ).release.pending
    return waits and waits.reason


def test_a_release_is_finished_once_a_new_pod_works_and_no_old_one_is_left():
    assert pending(NEW) is None
    assert pending(NEW, observed=False) == "RollingOut"
    assert pending(NEW, OLD, updated=1) == "RollingOut"
    assert pending(NEW, replace(OLD, terminating=True)) == "OldPodsDraining"
    assert pending(NEW, replace(OLD, terminating=True, ended=True)) is None
    assert pending(OLD, replace(NEW, ready=False, trouble="ImagePullBackOff"), updated=1) == "PodsFailing"
    assert pending(OLD, **QUOTA) == "PodsRefused"
    assert pending(NEW, failure=QUOTA["failure"]) is None
    assert pending(NEW, replace(NEW, ready=False, trouble="Unschedulable"), ready=1) is None


def test_a_login_that_the_operator_cannot_try_is_tried_by_a_pod():
    own = pool(
        database={"url": "mysql://shop@mysql/shop", "operatorUrlSecretRef": {"name": "db", "key": "ops"}}
    )
    before = turn(observation(own, reading(), 0))

    def rotated(*pods):
        seen = observation(own, reading(), len(pods), pods=pods, deployment={"credentials": "next"})
        made = turn(replace(seen, secrets=Secrets("next", {"db": "2"})), before)
        return made.size.pods, made.release.secret_versions

    assert rotated() == (1, {"db": "1"})
    assert rotated(replace(pod(own, "a"), credentials="next"))[1] == {"db": "2"}


def test_at_zero_pods_a_release_is_finished_only_when_its_image_has_run():
    assert pending(found=reading(published=False)) == "RollingOut"
    assert pending(found=reading(published=False), spec=pool(suspend=True)) is None
    assert pending() is None


def test_a_pool_that_wakes_is_not_in_a_release():
    finished = turn(observation(SHOP, reading(), 0))
    waking = observation(SHOP, reading(), 1, pods=[replace(NEW, ready=False)], deployment={"ready": 0})
    assert turn(waking, finished).release.pending is None


def test_a_secrets_version_is_served_once_no_pod_has_the_old_login():
    before = turn(observation(SHOP, reading(), 1, pods=[NEW]))

    def served(found, *pods, credentials="next"):
        seen = observation(SHOP, found, 1, pods=pods, deployment={"credentials": credentials})
        return turn(replace(seen, secrets=Secrets("next", {"db": "2"})), before).release.secret_versions

    rotated = replace(NEW, credentials="next")
    assert served(Fault(Cause.REFUSED, "denied"), NEW, credentials="digest") == {"db": "1"}
    assert served(reading(), rotated, replace(NEW, terminating=True)) == {"db": "1"}
    assert served(reading(), rotated) == {"db": "2"}
    assert status.patch({"secretVersions": {"b": "1"}}, {"secretVersions": {"a": "1"}}) == {
        "secretVersions": {"a": None, "b": "1"}
    }


@pytest.mark.parametrize(("replicas", "unavailable"), [(2, 1), (5, 4)])
def test_in_a_full_quota_one_old_pod_is_retired_and_goes_only_when_it_is_idle(replicas, unavailable):
    def room(idle, cost=None, **deployment):
        pods = [replace(OLD, name="busy"), replace(OLD, name="idle", deletion_cost=cost)]
        found = reading(worker("busy", busy=1), idle, ready=99)
        fields = QUOTA | {"pods": 2, "ready": 2} | deployment
        made = turn(observation(SHOP, found, replicas, pods=pods, deployment=fields))
        return made.step.retiring, made.step.leaving, made.rollout.strategy.max_unavailable

    retired = worker("idle", retired=True)
    assert room(worker("idle")) == ({"idle"}, set(), 0)
    assert room(retired) == ({"idle"}, {"idle"}, 0)
    assert room(retired, CHEAPEST) == ({"idle"}, {"idle"}, unavailable)
    assert room(retired, CHEAPEST, strategy=Strategy(max_unavailable=unavailable), observed=False) == (
        {"idle"},
        {"idle"},
        unavailable,
    )
    assert room(worker("idle"), failure="denied by a webhook") == (set(), set(), 0)


def test_no_more_room_is_made_for_a_release_that_has_not_worked_and_none_is_kept_after_one():
    seen = observation(
        SHOP,
        reading(worker("old")),
        2,
        pods=[OLD],
        deployment=QUOTA | {"pods": 1, "ready": 1, "strategy": Strategy(max_unavailable=1)},
    )
    assert not turn(seen).step.retiring
    assert (
        turn(
            observation(SHOP, reading(), 2, deployment={"strategy": Strategy(max_unavailable=1)})
        ).rollout.strategy
        == Strategy()
    )


def test_of_a_containers_log_only_the_first_line_of_an_import_error_is_quoted_with_no_password():
    log = "starting\nerror: cannot import the app a:b: OSError: redis://me:pw@host, s3cret\\ninput=token\n"
    container = {"restartCount": 1, "lastState": {"terminated": {"message": log}}}
    body = {
        "metadata": {"name": "a", "creationTimestamp": "2030-01-01T00:00:00Z"},
        "status": {"containerStatuses": [container]},
    }
    error = Pod.parse(body, datetime.now(UTC)).error
    assert (
        Login("mysql://shop:s3cret@mysql/shop").masked(error)
        == "cannot import the app a:b: OSError: redis://***@host, ***"
    )


@pytest.mark.parametrize(
    ("password", "text", "shown"),
    [
        ("p", "cannot import the app shop:app", "cannot import the app shop:app"),
        ("shop", "the app shop:app (/app/shop.py), workshop", "the app shop:app (/app/shop.py), workshop"),
        (
            "shop",
            "password=shop, 'shop', me:shop@tcp(db), is shop.",
            "password=***, '***', me:***@tcp(db), is ***.",
        ),
        ("long-enough-pw", "me/long-enough-pw:db", "me/***:db"),
    ],
)
def test_a_password_is_starred_out_as_a_whole_value_only(password, text, shown):
    assert Login(f"mysql://me:{password}@mysql/db").masked(text) == shown


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ({"message": "starting\nerror: Access denied for user 'shop'\n"}, "Access denied for user 'shop'"),
        ({"message": "error: a line of the app's own\nTraceback\n"}, None),
        ({"reason": "OOMKilled"}, "it ran out of memory"),
    ],
)
def test_the_error_with_which_a_worker_has_ended_is_the_cause(ending, error):
    container = {"restartCount": 1, "lastState": {"terminated": ending}}
    metadata = {"name": "a", "creationTimestamp": "2030-01-01T00:00:00Z"}
    body = {"metadata": metadata, "status": {"containerStatuses": [container]}}
    assert Pod.parse(body, datetime.now(UTC)).error == error
