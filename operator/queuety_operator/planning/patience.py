"""How long a pool's pods take to start, and so how early it starts them and how long it keeps idle ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from queuety.models import fold
from queuety.scaling.rule import Backlog, Demand
from queuety_operator.planning.objects import Pod
from queuety_operator.planning.spec import ScalingSpec

_SAMPLES = 5
_LONGEST_START = 900  # beyond this a pod was stuck, and not slow
_LEAD_MARGIN_SECONDS = 1  # a pod's times have whole seconds
_SHORT_GRACE = 5
_LONG_GRACE = 60
_SPARE_SHARE = 2 / 3  # of a rise, since some of it is chance


@dataclass(frozen=True)
class StartTimes:
    samples: tuple[int, ...] = ()
    starting: frozenset[str] = frozenset()  # the pods that have been seen on their way up

    @property
    def seconds(self) -> int | None:
        """The slowest of the latest, since the next pod may need a new node too."""
        return max(self.samples, default=None)

    def after(self, pods: Sequence[Pod]) -> "StartTimes":
        """Only a first start counts. A pod that fails, or that is Ready again after a time, says nothing."""
        started = [
            pod.start_seconds for pod in pods if pod.name in self.starting and pod.start_seconds is not None
        ]
        return StartTimes(
            (*self.samples, *(max(each, 1) for each in started if each <= _LONGEST_START))[-_SAMPLES:],
            frozenset(
                pod.name
                for pod in pods
                if not (pod.ready or pod.terminating)
                and pod.trouble in (None, "Unschedulable")
                and (pod.starting or pod.trouble or pod.name in self.starting)
            ),
        )


def lead_seconds(scaling: ScalingSpec, start_seconds: float | None) -> float:
    """How far ahead a delayed job or a schedule counts as demand."""
    return (start_seconds or 0) + scaling.interval_seconds + _LEAD_MARGIN_SECONDS


def idle_grace(scaling: ScalingSpec, start_seconds: float | None) -> float:
    if scaling.idle_grace_seconds is not None:
        return scaling.idle_grace_seconds
    # An idle pod is kept until it has cost as much as starting another would.
    is_quick = start_seconds is not None and not slow_start(scaling, start_seconds)
    return max(start_seconds or 0, _SHORT_GRACE if is_quick else _LONG_GRACE)


def slow_start(scaling: ScalingSpec, start_seconds: float | None) -> float | None:
    """The start time, if it takes over half of the target. A pool that sets its grace is never slow."""
    if scaling.idle_grace_seconds is None and 2 * (start_seconds or 0) > scaling.target_latency_seconds:
        return start_seconds
    return None


@dataclass(frozen=True)
class Trend:
    """The running jobs, averaged twice over a pod's start time.

    Each average lags by that time, so on a steady slope they differ by what it adds while a pod starts.
    """

    at: float
    recent: float
    earlier: float

    @classmethod
    def level(cls, now: float, running: int) -> "Trend":
        return cls(now, running, running)

    def after(self, now: float, running: int, start_seconds: float) -> "Trend":
        weight = min((now - self.at) / start_seconds, 1)
        recent = self.recent + weight * (running - self.recent)
        return Trend(now, recent, self.earlier + weight * (recent - self.earlier))

    @property
    def spare_slots(self) -> int:
        return max(math.floor(_SPARE_SHARE * (self.recent - self.earlier)), 0)


def clears_in_time(scaling: ScalingSpec, backlog: Backlog, need: Demand) -> bool:
    """Whether the slots that are at work will start every ready job within the target.

    The wait so far counts too, so a backlog that is stuck behind long jobs soon stops passing.
    """
    if not (need.running and need.runnable) or need.capped:
        return False
    work = 0.0
    for lane in backlog.lanes:
        profile = backlog.profiles.get(fold(lane.handler))
        work += lane.ready * profile.mean_seconds if profile else math.inf
    return need.oldest_seconds + work / need.running < scaling.target_latency_seconds
