"""What the built-in middleware asks for. `limits/` decides, at the claim or while the job runs."""

import time

from msgspec import Struct

from queuety.models import Pace


class Rule(Struct, frozen=True):
    """A shared limit, as it applies to one handler."""

    gate: str
    handler: str
    closes_lanes: bool  # one refusal speaks for all of the handler's jobs
    defers: bool  # a refused job waits, instead of being skipped or failing
    pace: Pace | None


class Permit(Struct, frozen=True):
    good_until: float  # on the monotonic clock; a job that gets to it later asks again
    allowance: float = 0  # for a rate: how much longer than its window the start counts
    near_limit: bool = False

    @property
    def has_run_out(self) -> bool:
        return time.monotonic() > self.good_until
