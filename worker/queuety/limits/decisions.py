"""Whether a job may start now. Each test has a way out, so that nothing waits for ever."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from queuety.models import Limits, Usage

# How long an idle pool waits for memory that something else holds, before it runs jobs one at a time.
PATIENCE_SECONDS = 10


def group_is_full(limits: Limits, running_in_group: int) -> bool:
    return bool(limits.group and limits.limit and running_in_group >= limits.limit)


def over_budget(cost: int, running_cost: int, budget: int | None) -> bool:
    """A job that is too big for the budget runs when nothing else does."""
    return budget is not None and running_cost > 0 and running_cost + cost > budget


def neighbours_after_crash(running: int) -> int:
    """With how many others each of the jobs may run next. A quarter finds the culprit in few crashes."""
    return math.ceil(running / 4) - 1


def fits_company(max_neighbours: int | None, company: Collection[int | None]) -> bool:
    """Suspects of a crash run only with each other, so that the next crash makes no new ones.

    `company` has the `max_neighbours` of the jobs in the worker, which are all suspects or none.
    """
    if not company:
        return True
    if max_neighbours is None or None in company:
        return max_neighbours is None and None in company
    return all(most is not None and len(company) <= most for most in (max_neighbours, *company))


def neighbours_after_loss(levels: Collection[int | None]) -> dict[int | None, int | None]:
    """For the jobs that were running in a lost pool: from the `max_neighbours` of each to its next.

    One that is left out pays an attempt. Most pools are lost with their node, so a first loss slows no job.
    """
    suspects = [level for level in levels if level is not None]
    if len(levels) == 1:
        return {}
    if suspects == [0]:
        return {None: None}
    fewer = neighbours_after_crash(len(suspects))
    return {level: len(levels) - 1 if level is None else fewer for level in levels}


class Shared(Enum):
    GROUP_LIMIT = auto()
    GROUP_BUDGET = auto()
    QUEUE_BUDGET = auto()


def exhausted(
    limits: Limits, usage: Usage, group_budget: int | None, queue_budget: int | None
) -> Shared | None:
    """The narrowest shared limit that has no room for this job."""
    if group_is_full(limits, usage.group_jobs):
        return Shared.GROUP_LIMIT
    if over_budget(limits.cost, usage.group_cost, group_budget):
        return Shared.GROUP_BUDGET
    if over_budget(limits.cost, usage.queue_cost, queue_budget):
        return Shared.QUEUE_BUDGET
    return None


def fits_worker(*, growth: int, peak: int, headroom: int, most: int, fresh: bool) -> bool:
    return fresh or not most or growth + peak + headroom <= most


@dataclass(frozen=True, slots=True)
class TimeBox:
    seconds: float
    ends_at: float


def fits_time(*, mean: float, headroom: float, left: float, box: float, fresh: bool) -> bool:
    """`fresh`: the run has started no job yet."""
    if headroom >= box:
        headroom = box / 10  # or a short run could never start a second job
    return fresh or mean + headroom <= left


@dataclass(frozen=True, slots=True)
class Room:
    """The container's or host's memory, as one child of a pool sees it."""

    free: int
    capacity: int  # the most that could ever be free
    promised: int  # to jobs in this pool that have yet to take it
    alone: bool  # no other job of this pool runs, or is about to
    short_for: float  # seconds for which no job has fitted


class Fit(Enum):
    NOW = auto()
    ALONE = auto()  # it does not fit, and waiting would not help
    LATER = auto()
    AFTER_ALL_OTHERS = auto()  # it will never fit, so the pool must empty for it


def fit_memory(peak: int, headroom: int, room: Room) -> Fit:
    need = peak + headroom
    if need <= room.free - room.promised:
        return Fit.NOW
    too_big = need > room.capacity
    if room.alone and (too_big or room.short_for >= PATIENCE_SECONDS):
        return Fit.ALONE
    return Fit.AFTER_ALL_OTHERS if too_big else Fit.LATER


def may_overtake(peak: int, headroom: int) -> bool:
    """A job too small to matter may pass one that waits for memory, since it cannot starve it."""
    return peak <= headroom // 4
