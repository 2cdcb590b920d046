"""What holds a group back beyond its jobs' own options: an override, and the rates that it has used up."""

import math
from collections.abc import Collection, Mapping
from enum import StrEnum

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from queuety.models import Closure, Limits, Pace, Reason, fold


class Source(StrEnum):
    """Where a worker has found a rate."""

    DEFINITION = "definition"
    ATTEMPT = "attempt"  # the job has come to it while it ran, so it may be computed
    OVERRIDE = "override"


class Hold(Struct, frozen=True):
    """A rate has refused a job of one lane. So long as that rate applies, the lane need not ask again."""

    source: str
    rate: Pace
    seconds_left: float
    age: float = 0


class GroupState(Struct, frozen=True):
    """As one handler's lane sees it. The first two are the group's override."""

    concurrency: int | None = None
    rate: Pace | None = None
    holds: tuple[Hold, ...] = ()

    def applied_to(self, limits: Limits) -> Limits:
        return replace(limits, limit=self.concurrency) if self.concurrency else limits

    def rates(self, declared: Collection[Pace]) -> Collection[Pace]:
        """Those that are known to apply to the lane."""
        if self.rate:
            return (self.rate,)
        return {*declared, *(hold.rate for hold in self.holds if hold.source == Source.ATTEMPT)}

    def closure(self, handler: str, declared: Collection[Pace], trust: float = math.inf) -> Closure | None:
        """Why the lane starts no job now. A rate that an attempt has found is believed for `trust` seconds.

        Nobody has to lift a hold when a release or an override changes the rate: it then matches no more.
        """
        if self.concurrency == 0:
            return Closure(handler, Reason.PAUSED, math.inf)
        waits = [0.0]
        for hold in self.holds:
            if hold.rate in ((self.rate,) if self.rate else declared):
                waits.append(hold.seconds_left)
            elif hold.source == Source.ATTEMPT and not self.rate:
                waits.append(min(hold.seconds_left, trust - hold.age))
        return Closure(handler, Reason.RATE, wait) if (wait := max(waits)) > 0 else None


PLAIN = GroupState()


class GroupStates(Struct, frozen=True):
    """Of many lanes, by their groups and handlers, which are folded."""

    overrides: Mapping[str, GroupState] = msgspec.field(default_factory=dict)
    holds: Mapping[tuple[str, str], list[Hold]] = msgspec.field(default_factory=dict)

    def of(self, handler: str, group: str | None) -> GroupState:
        if group is None:
            return PLAIN
        holds = self.holds.get((fold(group), fold(handler)), ())
        return replace(self.overrides.get(fold(group), PLAIN), holds=tuple(holds))
