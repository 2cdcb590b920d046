"""The connection budget, and the pace of a release within it."""

import random
from dataclasses import replace
from math import ceil

import pytest

from queuety.db.server_status import Connections
from queuety_operator.planning import budget, status
from queuety_operator.planning.manifests import Strategy
from queuety_operator.planning.observation import Claim
from tests.kubernetes_operator.builders import CATALOG, observation, pod, pool, reading, turn, worker

EAGER = {"idleGraceSeconds": 0, "targetLatencySeconds": 0}
URL = {"url": "mysql://shop@mysql/shop"}
SHOP = pool(maxReplicas=20, scaling=EAGER)  # a pod may open 5


def with_server(in_use, held, *, spec=SHOP, most=100, catalog=CATALOG, ready=99, **more):
    """With a busy pod for each number in `held`."""
    rows = [replace(worker(str(n), busy=1, children=1), connections=each) for n, each in enumerate(held)]
    pods = [pod(spec, str(n)) for n in range(len(held))]
    seen = observation(spec, reading(*rows, ready=ready, catalog=catalog), len(held), pods=pods)
    return replace(seen, connections=Connections(in_use, most), **more)


@pytest.mark.parametrize(
    ("in_use", "held", "pods"),
    [
        (0, [], 18),
        (60, [], 6),
        (60 + 6, [1] * 6, 6),  # during long jobs
        (60 + 30, [5] * 6, 6),
        (60 + 4, [None] * 2, 5),  # they do not tell
        (86, [], 0),
        (80 + 20, [5] * 4, 2),  # the app has grown
        (95 + 5, [5], 1),
    ],
)
def test_each_pod_counts_with_all_that_it_may_open_and_a_tenth_stays_free(in_use, held, pods):
    made = turn(with_server(in_use, held))
    assert (made.size.pods, made.size.held_by.reason) == (pods, "ServerFull")
    assert made.claim.reserved == 5 * max(pods, len(held))


def test_it_says_one_plain_cause_and_is_not_ready_if_it_has_room_for_no_pod():
    def said(seen):
        report = status.Report.of(seen, made := turn(seen), seen.deployment, None)
        return made.size.reason, [
            (kind, cause.message)
            for kind, cause, holds in status.conditions(report)
            if cause.reason == "ServerFull" and not holds
        ]

    cause = (
        "A pod may open 5 connections. Of the server's max_connections of 100, 10 stay free,"
        " 60 are used by other programs, and other pools may open 0."
    )
    reason = "The pool wants 20 pods, but the server's max_connections has room for 6."
    assert said(with_server(60, [])) == (reason, [("ConnectionsAvailable", cause)])
    assert [kind for kind, _ in said(with_server(86, []))[1]] == ["Ready", "ConnectionsAvailable"]


@pytest.mark.parametrize(
    "larger", [{"concurrency": 150}, {"env": [{"name": "QUEUETY_WORKER_CONCURRENCY", "value": "150"}]}]
)
def test_a_release_waits_only_if_no_pod_of_it_would_fit_were_all_pools_to_make_way(larger):
    def cause(release, in_use, most, **more):
        old = pool(database=(database := URL | {"connectionsPerSlot": 1}))
        seen = with_server(in_use, [2, 2], spec=old, most=most, **more)
        return budget.no_room_for(pool(database=database, **release).spec, seen, seen.reading)

    assert "may open 157 connections, and there is room for 135" in cause(larger, 4, 151).message
    assert cause(larger, 104, 200)
    assert not cause(larger, 104, 200, claims=(Claim(("a", "b"), 5, 20, reserved=100, held=100),))
    assert not cause({"image": "shop:2"}, 151, 151)


def test_one_reading_neither_grows_nor_shrinks_a_pool():
    steady = turn(with_server(60 + 12, [2] * 6))
    assert [turn(with_server(use + 12, [2] * 6, now=1), steady).size.pods for use in (40, 80)] == [6, 6]
    assert [turn(with_server(use + 12, [2] * 6, now=6), steady).size.pods for use in (40, 80)] == [10, 2]


@pytest.mark.parametrize(
    ("database", "of_app", "concurrency", "pods"),
    [
        ({"maxConnections": 29}, 0, 1, 5),
        ({"maxConnections": 500}, 0, 1, 18),
        ({"connectionsPerSlot": 2}, 0, 10, 90 // 27),
        ({}, 1, 10, 90 // 17),  # as a Django project says
        ({"connectionsPerSlot": 0}, 1, 10, 90 // 7),
        ({}, 1, 200, 1),
        ({"connectionsPerSlot": 1}, 1, 200, 0),
    ],
)
def test_the_pools_own_budget_and_the_connections_of_its_jobs(database, of_app, concurrency, pods):
    spec = pool(maxReplicas=20, scaling=EAGER, concurrency=concurrency, database=URL | database)
    catalog = type(CATALOG)(CATALOG.handlers, connections_per_slot=of_app)
    made = turn(with_server(0, [], spec=spec, catalog=catalog, ready=9999))
    assert made.size.pods == pods
    assert (made.size.held_by.reason == "PoolBudget") == (database.get("maxConnections") == 29)


def test_pools_on_one_server_divide_it_and_take_only_what_the_others_have_left():
    def pods(own, **other):
        claim = Claim(("", "other"), **{"of_pod": 5} | other)
        return turn(with_server(sum(own) + claim.held, own, claims=(claim,))).size.pods

    assert pods([], wanted=2, reserved=10, held=2) == 16
    assert pods([2] * 18, wanted=1) == 17
    assert pods([2] * 18, wanted=50) == 9
    assert pods([2] * 18, wanted=50, of_pod=15) == 9
    assert [pods([], wanted=50, reserved=each, held=20) for each in (90, 80, 45)] == [0, 2, 9]
    assert turn(with_server(4, [2] * 2, knows_claims=False)).size.pods == 2


def test_an_evicted_pod_counts_while_it_drains_and_its_successor_goes_before_it_connects():
    def replicas(jobs):
        rows = worker("a", busy=1, children=1), worker("evicted", busy=jobs, children=1, draining=True)
        pods = (
            pod(SHOP, "a"),
            pod(SHOP, "evicted", terminating=True),
            pod(SHOP, "next", ready=False, starting=True),
        )
        seen = observation(SHOP, reading(*rows, ready=9), 2, pods=pods, deployment={"ready": 1})
        return turn(replace(seen, connections=Connections(2, 12))).step.replicas

    assert (replicas(jobs=1), replicas(jobs=0)) == (1, 2)


def test_a_pod_that_waits_for_room_does_not_keep_its_pool_from_shrinking():
    rows = [worker(name, children=1) for name in "ab"]
    pods = (pod(SHOP, "a"), pod(SHOP, "b"), pod(SHOP, "late", ready=False, starting=True))
    seen = observation(SHOP, reading(*rows), 3, pods=pods, deployment={"ready": 2})
    assert [turn(replace(seen, connections=Connections(2, most))).step.replicas for most in (12, 99)] == [
        2,
        3,
    ]


class Release:
    """A rolling update by the rules of Kubernetes' controller. Pods start and drain by chance."""

    def __init__(self, chance, replicas):
        self.chance, self.replicas, self.strategy, self.has_begun = chance, replicas, Strategy(), False
        self.pods = [replace(pod(SHOP, f"old-{n}"), template="old") for n in range(replicas)]
        self.retired, self.made = set(), 0

    def live(self, *, new):
        return [each for each in self.pods if not each.terminating and (each.template != "old") == new]

    def observe(self, room):
        old, new = self.live(new=False), self.live(new=True)
        rows = [
            worker(p.name, busy=p.name not in self.retired, children=1, retired=p.name in self.retired)
            for p in self.pods
            if p.ready
        ]
        counts = {"pods": len(old + new), "ready": sum(p.ready for p in old + new), "strategy": self.strategy}
        counts |= {"updated": len(new)} if self.has_begun else {"template": "old"}
        seen = observation(SHOP, reading(*rows, ready=99), self.replicas, pods=self.pods, deployment=counts)
        return replace(seen, connections=Connections(len(rows), ceil(room * 5 / 0.9)))

    def follow(self, made):
        self.strategy, self.has_begun = made.rollout.strategy, True
        self.retired |= {name for name in made.step.retiring if self.chance.random() < 0.5}
        for _ in range(self.replicas - made.step.replicas):
            self.stop(
                min(
                    self.live(new=False) or self.live(new=True), key=lambda p: p.name not in made.step.leaving
                )
            )
        self.replicas, strategy = made.step.replicas, self.strategy
        surge = strategy.max_surge if isinstance(strategy.max_surge, int) else ceil(self.replicas / 4)
        for _ in range(0 if strategy.is_paused else 3):
            old, new = self.live(new=False), self.live(new=True)
            available = len(old) + (0 if strategy.is_paced else sum(each.ready for each in new))
            for each in old[: max(available - (self.replicas - strategy.max_unavailable), 0)]:
                self.stop(each)
            for _ in range(
                min(self.replicas + surge - len(self.live(new=False) + new), self.replicas - len(new))
            ):
                self.made += 1
                self.pods.append(pod(SHOP, f"new-{self.made}", ready=False, starting=True))

    def stop(self, leaving):
        self.pods = [replace(each, terminating=True) if each == leaving else each for each in self.pods]

    def pass_time(self):
        left = (each for each in self.pods if not each.terminating or self.chance.random() < 0.8)
        self.pods = [
            replace(p, ready=True, starting=False) if self.chance.random() < 0.5 else p for p in left
        ]


@pytest.mark.parametrize("room", [1, 2, 3, 5, 9, 21, 30, 45])
def test_a_release_never_has_more_pods_than_there_is_room_for_and_ends(room):
    for seed in range(5):
        release, made = Release(random.Random(seed), min(room, 20)), None
        for second in range(400):
            release.follow(made := turn(replace(release.observe(room), now=second), made))
            assert len(release.pods) <= room
            release.pass_time()
            if (
                len(release.live(new=True)) == len(release.pods) == min(room, 20)
                and not release.strategy.is_paced
            ):
                break
        else:
            pytest.fail(f"it has not ended: {made}")
