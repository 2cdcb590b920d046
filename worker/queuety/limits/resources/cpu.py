"""Admission by CPU: readings of this process, its container and its host, for the rule in cpu_window.py."""

import math
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from queuety.limits.resources.cgroups import Cgroup, read_figures, read_number, read_words
from queuety.limits.resources.cpu_window import SAMPLE_SECONDS, Sample, Window

# Below this share of a core the jobs only wait, however crowded the host is.
_LEAST_SHARE = 0.03


@dataclass(frozen=True, slots=True)
class Reading:
    cores: float = math.inf
    used_seconds: float = 0
    times_throttled: int = 0


class ContainerCpu:
    """By the tightest CPU limit on this process's cgroup or above it."""

    def __init__(self, root: Path = Path("/")) -> None:
        cgroup = Cgroup.own("cpu", root)
        self._version = cgroup.version
        self._cores, self._folder = min((self._quota(level), level) for level in cgroup.levels())
        self._usage = (
            root / "sys/fs/cgroup/cpuacct" / self._folder.relative_to(cgroup.mount) / "cpuacct.usage"
        )

    def read(self) -> Reading:
        if self._cores == math.inf:
            return Reading()
        stat = read_figures(self._folder / "cpu.stat")
        return Reading(self._cores, self._used_seconds(stat), stat.get("nr_throttled", 0))

    def _used_seconds(self, stat: dict[str, int]) -> float:
        if "usage_usec" in stat:
            return stat["usage_usec"] / 1e6
        if (used := read_number(self._usage)) is not None:
            return used / 1e9
        # Where cpuacct is mounted apart from cpu, it need not have this cgroup. Then go by throttled time.
        if "throttled_time" in stat:
            return stat["throttled_time"] / 1e9
        return time.process_time()  # the container has used at least that

    def _quota(self, level: Path) -> float:
        names = ["cpu.max"] if self._version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        match [word for name in names for word in read_words(level / name)]:
            case [quota, period] if quota not in ("max", "-1"):
                return int(quota) / int(period)
        return math.inf


def host_share() -> float:
    """How much of a core a thread that computes gets now, among all that want one."""
    with suppress(OSError):
        others = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1
        return min((os.cpu_count() or 1) / max(others, 1), 1)
    return 1


class CpuAdmission:
    """For the thread that fetches, whose own work is not held against the jobs."""

    def __init__(self, concurrency: int, *, enabled: bool) -> None:
        self._concurrency = concurrency
        self._enabled = enabled and concurrency > 1
        self.window = Window() if self._enabled else Window(ceiling=concurrency)
        self._container = ContainerCpu() if self._enabled else None
        self._ran_before = self._running = 0
        self._begin()

    @property
    def seconds_to_next_sample(self) -> float:
        return max(self._began + SAMPLE_SECONDS - time.monotonic(), 0) if self._enabled else math.inf

    def note_started(self, running: int) -> None:
        if running > self._running:
            if running >= self.window.ceiling > max(self._running, self._ran_before):
                self._begin()  # or the time before these jobs began would make them look lighter
            self._running = running

    def note_finished(self, jobs: int) -> None:
        self._finished += jobs

    def ceiling(self, running: int) -> int:
        """How many jobs may run now."""
        if not self.seconds_to_next_sample:
            self.window = self.window.after(self._sample(), self._concurrency)
            self._ran_before, self._running = self._running, running
        return self.window.ceiling

    def _sample(self) -> Sample:
        began, finished, jobs_cpu, before = self._began, self._finished, self._jobs_cpu, self._reading
        own_cpu = self._own_cpu
        self._begin()
        seconds, jobs_cpu = self._began - began, self._jobs_cpu - jobs_cpu
        now = self._reading
        used = now.used_seconds - before.used_seconds
        # The fetching thread's own work must not make a container look short.
        others = max(used - (self._own_cpu - own_cpu), 0)
        share = host_share() if max(jobs_cpu, others) > _LEAST_SHARE * seconds else 1
        return Sample(
            seconds,
            self._running,
            finished,
            jobs_cpu,
            cores=share,
            container_cpu=others,
            container_cores=min(now.cores, share) if share < 1 else now.cores,
            throttled=now.times_throttled > before.times_throttled,
        )

    def _begin(self) -> None:
        self._reading = self._container.read() if self._container else Reading()
        self._began, self._finished = time.monotonic(), 0
        self._own_cpu = time.thread_time()
        self._jobs_cpu = time.process_time() - self._own_cpu
