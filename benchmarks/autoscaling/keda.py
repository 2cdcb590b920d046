"""A model of KEDA with an HPA, written from their documentation. It is not their code."""

import itertools
import math
from collections import deque
from dataclasses import dataclass

# Flags of the controller manager, which no ScaledObject can change.
HPA_SYNC_SECONDS = 15
HPA_TOLERANCE = 0.1


@dataclass(frozen=True)
class Options:
    query_value: int = 5
    polling_interval: int = 30
    cooldown: int = 300
    stabilization: int = 300
    instant_growth: bool = False  # a scaleUp policy with no limit
    query_knows_limit: bool = False  # LEAST(count, limit) in the query

    def __str__(self):
        return f"queryValue {self.query_value}, {self.cooldown} s"


def tunings(trace):
    values = (1, 2, 3, 4, 5, 10, 25, 100)
    for value, patience in itertools.product(values, (15, 60, 300)):
        yield Options(value, 1, patience, patience, instant_growth=True, query_knows_limit=bool(trace.limit))


class Keda:
    def __init__(self, options):
        self._options = options
        self._last_active = -math.inf
        self._recommendations = deque()

    def act(self, world):
        # Each timer is half a period out of step with a burst: its average luck.
        interval = self._options.polling_interval
        if world.now % interval == interval // 2:
            self._activate(world)
        if world.now % HPA_SYNC_SECONDS == HPA_SYNC_SECONDS // 2 and world.pods:
            self._autoscale(world)

    def _metric(self, world):
        count = len(world.ready) + world.running
        return min(count, world.trace.limit) if self._options.query_knows_limit else count

    def _activate(self, world):
        """KEDA itself scales between zero and one."""
        if self._metric(world):
            self._last_active = world.now
            world.resize(max(len(world.pods), 1))
        elif world.now - self._last_active >= self._options.cooldown:
            world.resize(0)

    def _autoscale(self, world):
        options, current = self._options, len(world.pods)
        exact = self._metric(world) / options.query_value
        wanted = current if abs(exact / current - 1) <= HPA_TOLERANCE else math.ceil(exact)
        self._recommendations.append((world.now, wanted))
        while world.now - self._recommendations[0][0] >= options.stabilization:
            self._recommendations.popleft()
        if wanted <= current:
            wanted = min(current, max(size for _, size in self._recommendations))
        elif not options.instant_growth:
            wanted = min(wanted, max(current + 4, 2 * current))
        world.resize(min(max(wanted, 1), world.setup.max_pods))
