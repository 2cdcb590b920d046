"""Whole turns of the operator, with no cluster and no database."""

from dataclasses import replace

import pytest

from queuety.models import Catalog, Handler, Limits, Profile
from queuety.scaling.rule import Lane
from queuety_operator.planning import status
from queuety_operator.planning.objects import Pod
from queuety_operator.planning.observation import Cause, Fault, Observation, Offer, Problem
from queuety_operator.planning.plan import Missing, Plan, is_at_rest, plan
from tests.kubernetes_operator.builders import current, observation, pod, pool, reading, turn, worker

EAGER = {"idleGraceSeconds": 0, "targetLatencySeconds": 0}


def test_a_pool_at_rest_needs_nothing_but_its_backlog():
    rest = turn(observation(pool(), reading(), 0))
    bare = Observation(pool(), 1, reading(), current(pool(), 0), observation(pool(), reading(), 0).secrets)
    assert plan(bare, rest).step.replicas == 0
    assert plan(replace(bare, found=reading(ready=1)), rest) is Missing.CONNECTIONS
    assert plan(replace(bare, deployment=replace(current(pool(), 1), version="2")), rest) is Missing.PODS


def test_a_deployment_that_is_not_ours_alone_is_left_as_it_is():
    seen, conflict = observation(pool(), reading(ready=9), 1), Problem("Conflict", "Another scales it.")
    contested, foreign = turn(replace(seen, contested=conflict)), turn(replace(seen, foreign=conflict))
    assert (contested.step, foreign.step, foreign.rollout, foreign.offer) == (None,) * 4
    assert contested.rollout


def test_pods_are_rolled_only_onto_a_login_that_has_worked():
    def digest(found):
        seen = observation(pool(), found, 1)
        return turn(replace(seen, secrets=replace(seen.secrets, digest="new"))).rollout.credentials

    assert (digest(reading()), digest(Fault(Cause.REFUSED, "denied"))) == ("new", "digest")


def sharing(ready, *specs, catalogs=(None, None)):
    """The sizes of two pools, once each knows the other's offer."""
    pools = [pool(name, scaling=EAGER, **spec) for name, spec in zip("ab", specs, strict=True)]
    found = [reading(ready=ready, **({"catalog": each} if each else {})) for each in catalogs]
    seen = [observation(each, its, 0) for each, its in zip(pools, found, strict=True)]
    first = list(map(turn, seen))
    return [
        turn(replace(seen[n], peers=tuple(filter(None, [first[1 - n].offer]))), first[n]).size.pods
        for n in (0, 1)
    ]


def test_pools_on_one_queue_share_its_demand_by_their_room():
    assert sharing(1, {}, {}) == [1, 0]
    assert sharing(8, {}, {}) == [4, 4]
    assert sharing(8, {"maxReplicas": 5}, {"maxReplicas": 15}) == [2, 6]
    assert sharing(99, {}, {}) == [10, 10]


def test_a_pool_takes_no_part_that_it_cannot_run():
    assert sharing(8, {"suspend": True}, {}) == [0, 8]
    assert sharing(8, {}, {}, catalogs=(Catalog({"other": Handler("other")}), None))[1] == 8
    failing = observation(pool(), reading(ready=8), 1, pods=[Pod("a", ready=False, trouble="Unschedulable")])
    assert turn(failing).offer is None
    elsewhere = Offer(("", "a"), frozenset(["other"]), None, 10)
    seen = observation(pool(scaling=EAGER), reading(ready=8), 0)
    assert turn(replace(seen, peers=(elsewhere,)), turn(seen)).size.pods == 8


def test_a_job_that_another_pool_leaves_waiting_is_taken_after_all():
    def pods(waited):
        found = reading()
        found = replace(found, backlog=replace(found.backlog, lanes=(Lane("default", "job", 1, waited),)))
        seen, older = (
            observation(pool(scaling=EAGER), found, 0),
            Offer(("", "a"), frozenset(["default"]), None, 10),
        )
        return turn(replace(seen, peers=(older,)), turn(seen)).size.pods

    assert (pods(29), pods(31)) == (0, 1)


def test_delayed_jobs_get_pods_beside_running_jobs_that_may_be_long():
    found = reading(worker("a", busy=4), upcoming=(Lane("default", "job", 4),))
    assert turn(observation(pool(workersPerPod=4), found, 1)).size.pods == 2


def test_delayed_jobs_start_pods_ahead_but_use_the_slots_of_those_before_them():
    def pods(seconds, *workers):
        soon = {"upcoming": (Lane("default", "job", 90),), "upcoming_seconds": seconds}
        found = reading(*workers, profiles={"job": Profile(2, 0)}, **soon)
        return turn(observation(pool(), found, len(workers))).size

    assert (pods(0).pods, pods(0).reason) == (6, "Pods start ahead of 90 delayed jobs.")
    assert pods(90).pods == 2
    assert pods(90, *(worker(name, busy=1, children=1) for name in "ab")).pods == 2


def test_the_start_time_is_measured_and_outlasts_the_operator():
    shop = pool(minReplicas=1)
    starting = turn(observation(shop, reading(), 1, pods=[pod(shop, "a", ready=False, starting=True)]))
    seen = observation(shop, reading(), 1, pods=[pod(shop, "a", start_seconds=17)])
    assert plan(replace(seen, pods=None), starting) is Missing.PODS
    assert turn(seen, starting).start_times.seconds == 17
    assert turn(seen, status.remembered({"startSeconds": 40})).start_times.seconds == 40
    outage = turn(replace(seen, found=Fault(Cause.UNREACHABLE, "down")), starting)
    assert turn(seen, outage).start_times.seconds is None
    assert turn(seen, Plan()).start_times.seconds is None


@pytest.mark.parametrize(("limit", "replicas", "wait"), [(None, 4, 900), (2, 2, 0), (2, 1, 900)])
def test_a_wait_counts_as_one_for_a_worker_unless_a_limit_alone_causes_it(limit, replicas, wait):
    found = reading()
    lanes = (Lane("default", "job", 50, 900, limits=Limits("group", limit)),)
    seen = observation(
        pool(maxReplicas=4), replace(found, backlog=replace(found.backlog, lanes=lanes)), replicas
    )
    made = turn(seen)
    assert (
        status.wait_for_worker(status.Report.of(seen, made, seen.deployment, None), made.size.demand) == wait
    )


def test_a_pool_rests_only_while_time_alone_cannot_change_its_plan():
    def rests(found, replicas, spec=None, **deployment):
        seen = observation(spec or pool(), found, replicas, deployment=deployment)
        return is_at_rest(seen, turn(seen))

    assert rests(reading(), 0)
    assert rests(reading(worker("a")), 1, pool(minReplicas=1))
    assert not rests(reading(worker("a")), 1)  # in its idle grace
    assert not rests(reading(worker("a", retiring=True)), 1, pool(minReplicas=1))
    assert not rests(reading(worker("a", busy=1, children=1)), 1, pool(minReplicas=1))
    assert not rests(reading(ready=1, handler="unknown"), 0)
    assert not rests(reading(), 0, template="before")
    assert not rests(Fault(Cause.UNREACHABLE, "down"), 0)
