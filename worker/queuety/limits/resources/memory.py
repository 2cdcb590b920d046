"""Readings of memory: the container's or host's, this process's, and what one job added."""

import resource
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from queuety.limits.resources.cgroups import Cgroup, read_figures, read_number, read_words
from queuety.settings import MB

_SHARE_SECONDS = 0.01


@dataclass(frozen=True, slots=True)
class Reading:
    available: int
    total: int
    contained: bool  # a cgroup's limit applies


@dataclass(frozen=True, slots=True)
class _Layout:
    limit: str
    usage: str
    # Caches that the kernel can drop. The broader `file` and `cache` figures include tmpfs.
    reclaimable: tuple[str, ...]
    # Version 1 has one figure for all kernel memory. What grows large there is the cache of file names
    # and inodes, so all of it counts as free, and the headroom covers the rest.
    kernel: str | None = None


_V1 = _Layout(
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
    "memory.kmem.usage_in_bytes",
)
_V2 = _Layout("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable"))


class SystemMemory:
    """By the tightest limit on this process's cgroup or above it, and with none by the host."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._host_total = psutil.virtual_memory().total
        cgroup = Cgroup.own("memory", root)
        self._layout = _V1 if cgroup.version == 1 else _V2
        self._cgroups = [level for level in cgroup.levels() if read_words(level / self._layout.limit)]

    def read(self) -> Reading:
        limited = [reading for cgroup in self._cgroups if (reading := self._read_cgroup(cgroup))]
        if limited:
            return Reading(min(r.available for r in limited), min(r.total for r in limited), contained=True)
        return Reading(psutil.virtual_memory().available, self._host_total, contained=False)

    def _read_cgroup(self, cgroup: Path) -> Reading | None:
        limit = read_number(cgroup / self._layout.limit)
        if limit is None or limit >= self._host_total:
            return None
        stat = read_figures(cgroup / "memory.stat")
        if (used := read_number(cgroup / self._layout.usage)) is None:
            return None
        used -= sum(stat.get(name, 0) for name in self._layout.reclaimable)
        if self._layout.kernel:
            used -= read_number(cgroup / self._layout.kernel) or 0
        return Reading(max(limit - max(used, 0), 0), limit, contained=True)


class ProcessMemory:
    """This process's growth since it was fresh, and the peak that each job adds."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self.fresh = self.rss = self._process.memory_info().rss
        self._mark = _reset_peak()
        self._next_share_at = 0.0

    @property
    def growth(self) -> int:
        """As of the last `read`."""
        return self.rss - self.fresh

    def read(self) -> None:
        self.rss = self._process.memory_info().rss

    def share(self, jobs: int) -> int:
        """Of what was added, for one of so many running jobs. Many threads make a reading dear."""
        if jobs <= 1:
            return self.added()
        if (now := time.monotonic()) < self._next_share_at:
            return 0
        self._next_share_at = now + _SHARE_SECONDS
        return self.added() // jobs

    def added(self) -> int:
        """How far the peak has risen since the last call. Cheap unless it has."""
        peak = _peak()
        added = max(peak - self._mark, 0)
        self._mark = _reset_peak() if added > MB else peak
        return added


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _reset_peak() -> int:
    """Or one large job would hide those after it. Off Linux the supervisor's samples have to do."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_bytes(b"5")
    return _peak()
