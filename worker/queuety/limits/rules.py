"""What a limit's middleware asks for, and what its limiter answers, at the claim or while the job runs."""

import time
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from msgspec import Struct

from queuety.db.session import Session
from queuety.models import Claim, Pace


class Rule(Struct, frozen=True):
    """A shared limit, as it applies to one handler."""

    gate: str
    handler: str
    closes_lanes: bool  # one refusal speaks for all of the handler's jobs
    defers: bool  # a refused job waits, instead of being skipped or failing
    pace: Pace | None

    needs_gate: ClassVar[bool] = True  # to decide on it

    @property
    def keeps_place(self) -> bool:
        """Whether workers pass a refused job's lane by, so that the job need not be put off."""
        return self.closes_lanes

    @staticmethod
    def limiter(db: Session, demand: Mapping[Any, int]) -> "Limiter":
        """For all rules of this kind in one transaction, each with the number of jobs that may ask."""
        raise NotImplementedError


class Permit(Struct, frozen=True):
    good_until: float  # on the monotonic clock; a job that gets to it later asks again
    allowance: float = 0  # for a rate: how much longer than its window the start counts
    near_limit: bool = False  # so the allowance is worth taking off again

    @property
    def has_run_out(self) -> bool:
        return time.monotonic() > self.good_until


class Limiter(Protocol):
    """It reads when it is made, decides job by job without a statement, and then writes it all."""

    def wait(self, rule: Any, claim: Claim) -> float | None:
        """None if there is a permit to be had, and otherwise the seconds until it is worth asking again."""

    def grant(self, rule: Any, claim: Claim, earlier: Permit | None) -> Permit: ...

    def refuse(self, rule: Any, claim: Claim) -> None: ...

    def save(self) -> Mapping[tuple[str, int], float]:
        """Returns the wait for each gate and token whose permit was lost after all."""
