"""How long a pool's pods take to start, and so how early it starts them and how long it keeps idle ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from queuety_operator.planning.objects import Pod
from queuety_operator.planning.spec import ScalingSpec

_SAMPLES = 5
_LONGEST_START = 900  # beyond this a pod was stuck, and not slow
_LEAD_MARGIN_SECONDS = 1  # a pod's times have whole seconds
_UNMEASURED_GRACE = 60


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
    if start_seconds is None:
        return _UNMEASURED_GRACE
    return start_seconds if 2 * start_seconds <= scaling.target_latency_seconds else 3 * start_seconds
