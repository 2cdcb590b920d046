"""What pools share: the ready jobs of a queue, and the connections of a server."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from queuety.db.server_status import Connections
from queuety.scaling.rule import Demand
from queuety_operator.planning.observation import Offer
from queuety_operator.planning.spec import PoolSpec

_SPARE_SHARE = 0.1  # of max_connections, which is left to the app
_OF_MAINTAINER = 2
_OF_WORKER = 2  # its own, and one for what its job dispatches
_OF_CONCURRENT_WORKER = 4


def own_part(need: Demand, own: Offer | None, peers: Sequence[Offer], patience: float) -> Demand:
    """Each pool works out the same division, by free slots. Less than one slot goes to the first alone.

    A pool that has no offer is left out by the others, and asks for all, so that it goes on trying. So does
    each pool once a job has waited longer than `patience` seconds, since another may not be doing its part.
    """
    if own is None or not peers or need.oldest_seconds > patience:
        return need
    offers, by_takers = (
        sorted((own, *peers), key=lambda offer: offer.rank),
        defaultdict[tuple[Offer, ...], float](float),
    )
    for (queue, handler), slots in need.ready_slots.items():
        by_takers[tuple(offer for offer in offers if offer is own or _takes(offer, queue, handler))] += slots
    if all(len(takers) == 1 for takers in by_takers):
        return need
    wanted = sum(_part(slots, own, takers) for takers, slots in by_takers.items())
    slots = max(need.running + math.ceil(round(wanted, 6)), int(need.chore_due))
    return replace(need, slots=slots, overdue=need.overdue and wanted > 0, is_shared=True)


def _takes(offer: Offer, queue: str, handler: str) -> bool:
    return queue in offer.queues and (offer.handlers is None or handler in offer.handlers)


def _part(slots: float, own: Offer, takers: Sequence[Offer]) -> float:
    weights = [offer.free_slots for offer in takers]
    if not any(weights):
        weights = [1] * len(takers)
    place = takers.index(own)
    start, end = (
        min(math.ceil(round(slots * sum(weights[:n]) / sum(weights), 6)), slots) for n in (place, place + 1)
    )
    return end - start


def connections_of_pod(spec: PoolSpec, concurrency: int) -> int:
    """The most that Queuety itself holds there."""
    return _OF_MAINTAINER + spec.workers_per_pod * (_OF_WORKER if concurrency == 1 else _OF_CONCURRENT_WORKER)


def room_for_pods(connections: Connections, reserved: int, of_pod: int) -> int:
    """`reserved` is for pods that have been asked for, and have not connected yet."""
    free = connections.most - math.ceil(connections.most * _SPARE_SHARE) - connections.in_use - reserved
    return max(free // of_pod, 0)
