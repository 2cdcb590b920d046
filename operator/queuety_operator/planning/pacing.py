"""Keeping a release's extra pods within the connection budget.

Kubernetes starts the next new pod as soon as it has told an old one to stop, and that one may drain for long.
So where there is no room for both releases in full, no new pod ever counts as available. The Deployment then
has exactly `replicas - maxUnavailable` old pods and `replicas + maxSurge` in all, and the operator sets both.
"""

import math
from collections.abc import Sequence

from queuety_operator.planning.manifests import Strategy
from queuety_operator.planning.objects import Deployment, Pod

_SURGE_SHARE = 0.25


def at_rest(replicas: int, room: int) -> Strategy:
    """`kubectl rollout restart` begins a release before the operator can pace it."""
    return Strategy() if replicas + math.ceil(replicas * _SURGE_SHARE) <= room else Strategy(max_surge=1)


def in_release(deployment: Deployment, old: Sequence[Pod], size: int, room: int, *, begun: bool) -> Strategy:
    """`room` is for the pods that are not terminating. Until it has `begun`, all of them are `old`."""
    replicas = deployment.replicas
    growth = max(size - replicas, 0)
    olds = deployment.pods - deployment.updated if begun else max(deployment.pods, replicas)
    if olds + replicas + 2 * growth <= room:
        return Strategy()
    old_and_ready = olds - sum(not pod.ready for pod in old)
    replaced = max(min(deployment.ready - old_and_ready, deployment.updated, replicas), 0) * begun
    about_to_drain = max(olds - (replicas - replaced), 0)
    surge = min(max(room - growth - replicas - about_to_drain, 0), math.ceil(replicas * _SURGE_SHARE))
    if not (surge or replaced or about_to_drain):
        return Strategy(max_surge=1, is_paced=True, is_paused=True)
    # Kubernetes wants one of the two above zero.
    return Strategy(surge or int(not replaced), replaced, is_paced=True)


def is_stuck(deployment: Deployment, strategy: Strategy, room: int) -> bool:
    """Whether the budget has shrunk under a release, which then goes on only with a pod fewer."""
    has_no_room = strategy.is_paused or not strategy.max_surge
    return bool(has_no_room and deployment.observed and room <= deployment.replicas == deployment.pods)
