"""Dividing the ready jobs of a queue among the pools that serve it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from queuety.scaling.rule import Demand
from queuety_operator.planning.observation import Offer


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
