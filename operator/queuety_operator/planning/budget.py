"""How many pods the database has connections for. Each pod counts with all that it may open.

What the server has open beyond what the pods say they hold is the app's. The pools divide the rest evenly.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from queuety import wording
from queuety.models import Catalog
from queuety_operator.planning.observation import Claim, Observation, Problem, Reading
from queuety_operator.planning.spec import PoolSpec

NO_ROOM = "NoRoomForRelease"

_SPARE_SHARE = 0.1  # of max_connections, which stays free for the app
_OF_MAINTAINER = 3
_OF_WORKER = 2  # its own, and one for what its job dispatches
_OF_CONCURRENT_WORKER = 4
# A pod's count is a second older than the server's, so no single reading of the app's use is trusted.
_REMEMBERED_SECONDS = 5


@dataclass(frozen=True)
class Budget:
    """In pods, of every kind."""

    pods: int  # up to so many it may add one
    kept: int  # past so many it removes one
    of_pod: int
    ceiling: Problem  # the one that decides `pods`
    apps_use: tuple[tuple[float, int], ...] = ()  # lately, and when


def of_pod(spec: PoolSpec, concurrency: int, per_slot: int) -> int:
    of_worker = (_OF_WORKER if concurrency == 1 else _OF_CONCURRENT_WORKER) + concurrency * per_slot
    return _OF_MAINTAINER + spec.workers_per_pod * of_worker


def held(seen: Observation, reading: Reading) -> int:
    """The connections that the pool's pods surely have now. One that does not tell has its heartbeat's."""
    if not seen.pool.owns_pods:
        return seen.deployment.ready if seen.deployment else 0
    there = {pod.name for pod in seen.all_pods if not pod.ended}
    by_pod: dict[str | None, int] = {}
    for worker in (*reading.workers, *seen.canary.workers):
        # A pod that has been killed or restarted leaves its row behind for a while.
        if seen.pods is None or worker.identity.pod in there:
            told = worker.connections or 1
            by_pod[worker.identity.pod] = min(by_pod.get(worker.identity.pod, told), told)
    return sum(by_pod.values())


def own_limit(spec: PoolSpec, cost: int) -> float:
    return spec.database.max_connections // cost if spec.database.max_connections else math.inf


def no_room_for(release: PoolSpec, seen: Observation, reading: Reading) -> Problem | None:
    """Why not one pod of a larger release would fit, even if all pods of all pools made way for it."""
    server, concurrency = seen.connections, reading.concurrency_of(seen.pool)
    assert server
    per_slot = _per_slot(seen, reading.catalog, if_unknown=1)
    cost = of_pod(release, release.given_concurrency or concurrency, per_slot)
    free = server.most - _spare(server.most) - _apps_use(seen, reading)
    room = min(free, release.database.max_connections or free)
    if cost <= max(room, of_pod(seen.pool.spec, concurrency, per_slot)):
        return None
    cause = f"A pod of the new release may open {cost} connections, and there is room for {max(room, 0)}"
    return Problem(NO_ROOM, f"{cause}, so the old pods stay.")


def _apps_use(seen: Observation, reading: Reading) -> int:
    assert seen.connections
    return max(seen.connections.in_use - held(seen, reading) - sum(claim.held for claim in seen.claims), 0)


def plan(seen: Observation, reading: Reading, last: Budget | None) -> Budget:
    server, spec = seen.connections, seen.pool.spec
    assert server
    cost, certain_cost = max(_costs(seen, reading, if_unknown=1)), max(_costs(seen, reading, if_unknown=None))
    earlier = (each for each in (last.apps_use if last else ()) if seen.now - each[0] < _REMEMBERED_SECONDS)
    recent = (*earlier, (seen.now, _apps_use(seen, reading)))
    highest, lowest = (pick(use for _, use in recent) for pick in (max, min))
    usable = server.most - (spare := _spare(server.most))
    reserved = sum(claim.reserved for claim in seen.claims)
    free = usable - highest - reserved
    of_server = max(min(_share(usable - highest, cost, seen), free // cost), 0)
    limit = own_limit(spec, cost)
    # A guess at what the jobs open never keeps a pool from its first pod.
    first = int(certain_cost < cost and certain_cost <= free and own_limit(spec, certain_cost) >= 1)
    pods, kept = min(of_server, limit), min(max(_share(usable - lowest, cost, seen), 1), limit)
    each = f"A pod may open {wording.count(cost, 'connection')}"
    if limit <= of_server:
        ceiling = Problem(
            "PoolBudget", f"{each}, and database.maxConnections is {spec.database.max_connections}."
        )
    else:
        uses = f"{spare} stay free, {highest} are used by other programs, and other pools may open {reserved}"
        ceiling = Problem("ServerFull", f"{each}. Of the server's max_connections of {server.most}, {uses}.")
    return Budget(max(int(pods), first), max(int(kept), 1), cost, ceiling, recent)


def _per_slot(seen: Observation, catalog: Catalog | None, *, if_unknown: int | None) -> int:
    """With None, only what the spec says of jobs counts."""
    if (given := seen.pool.spec.database.connections_per_slot) is not None or if_unknown is None:
        return given or 0
    return catalog.connections_per_slot if catalog and catalog.handlers else if_unknown * seen.pool.owns_pods


def _costs(seen: Observation, reading: Reading, *, if_unknown: int | None) -> Iterator[int]:
    """Of each kind of pod that the pool has or wants."""
    spec, canary, per_slot = seen.pool.spec, seen.canary, partial(_per_slot, seen, if_unknown=if_unknown)
    concurrency = reading.concurrency_of(seen.pool)
    yield of_pod(spec, concurrency, per_slot(reading.catalog))
    if canary.pool and canary.is_present and not seen.no_room:
        tried = (
            (canary.catalog and canary.catalog.concurrency)
            or canary.pool.spec.given_concurrency
            or concurrency
        )
        yield of_pod(canary.pool.spec, tried, per_slot(canary.catalog or reading.catalog))
    for load in (worker.load for worker in reading.workers):  # those of an older release may be larger
        one = of_pod(spec, load.concurrency, per_slot(reading.catalog)) - _OF_MAINTAINER
        yield _OF_MAINTAINER + one // spec.workers_per_pod * load.children


def _share(connections: int, cost: int, seen: Observation) -> int:
    """The pods that this pool gets, if the next always goes to the pool that has the fewest connections."""
    own = Claim(seen.pool.rank, cost, wanted=connections)
    return _deal(connections, [own, *seen.claims])[0]


def _deal(connections: int, claims: Sequence[Claim]) -> list[int]:
    pods = [0] * len(claims)
    waiting = sorted((0, claim.rank, number) for number, claim in enumerate(claims) if claim.wanted > 0)
    while len(waiting) > 1:
        has, rank, number = heapq.heappop(waiting)
        if (claim := claims[number]).of_pod <= connections:
            connections -= claim.of_pod
            pods[number] += 1
            if pods[number] < claim.wanted:
                heapq.heappush(waiting, (has + claim.of_pod, rank, number))
    for _, _, number in waiting:
        pods[number] = min(pods[number] + connections // claims[number].of_pod, claims[number].wanted)
    return pods


def _spare(max_connections: int) -> int:
    return math.ceil(max_connections * _SPARE_SHARE)
