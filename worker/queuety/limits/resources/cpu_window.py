"""How many jobs a worker may run, by what they have done to its CPU.

The number doubles while the jobs only wait, and falls to what the CPU can serve once they compute.
"""

import math
from dataclasses import dataclass

SAMPLE_SECONDS = 0.025
# The share of what a process or container can get, from which on it is short.
_BUSY_PROCESS = 0.75
_BUSY_CONTAINER = 0.9
# A worker that is short still holds this much work, so that jobs which mostly wait keep the CPU busy.
_WORK_SECONDS = 0.1
_MEMORY_SECONDS = 0.25
_SHORTAGE_SECONDS = 0.5
# After a shortage it waits as long again, up to this, since a throttled container looks idle at times.
_LONGEST_WAIT_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Sample:
    seconds: float
    running: int  # the most at once
    finished: int
    jobs_cpu: float  # seconds
    cores: float = 1  # what this process can get: one interpreter's worth, or less on a crowded host
    container_cpu: float = 0
    container_cores: float = math.inf
    throttled: bool = False

    @property
    def scarce_cpu(self) -> float | None:
        """The seconds used of the CPU that is short, if one is."""
        if self.throttled or self.container_cpu >= _BUSY_CONTAINER * self.container_cores * self.seconds:
            return max(self.container_cpu, self.jobs_cpu)
        return self.jobs_cpu if self.jobs_cpu >= _BUSY_PROCESS * self.cores * self.seconds else None


@dataclass(frozen=True, slots=True)
class Window:
    ceiling: int = 1
    step: int = 1  # by how much it last opened
    shortage: float = 0  # the share of the recent past in which CPU held it down
    wait: float = 0  # seconds until it may open again
    # Fading sums, since one sample is too short to tell what a job costs.
    finished: float = 0
    cpu: float = 0

    @property
    def short(self) -> bool:
        return self.shortage > 0.5

    def after(self, sample: Sample, most: int) -> "Window":
        kept, scarce = math.exp(-sample.seconds / _MEMORY_SECONDS), sample.scarce_cpu
        finished, cpu = self.finished * kept + sample.finished, self.cpu * kept + (scarce or sample.jobs_cpu)
        affordable = most
        if scarce:
            affordable = int(_WORK_SECONDS * min(sample.finished / scarce, finished / cpu))
        held_down = affordable < most and affordable <= sample.running
        wait = (
            min(self.wait + sample.seconds, _LONGEST_WAIT_SECONDS)
            if held_down
            else self.wait - sample.seconds
        )
        opening = sample.running >= self.ceiling and wait <= 0
        step = min(self.step * 2, most) if opening else max(self.step // 2, 1)
        fading = math.exp(-sample.seconds / _SHORTAGE_SECONDS)
        return Window(
            ceiling=max(min(sample.running + step * (wait <= 0), affordable, most), 1),
            step=step,
            wait=max(wait, 0),
            shortage=self.shortage * fading + (held_down and sample.running > 0) * (1 - fading),
            finished=finished,
            cpu=cpu,
        )
