"""Which worker process ran what, and what was running in it when it died or its pool was lost."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from chaos import terms
from chaos.records import Cancel, Claim, Ending, Evidence, Fault, FaultKind, Run

_LOSSES_OF_A_POOL = (FaultKind.KILL_POOL, FaultKind.FREEZE_POOL, FaultKind.STALL)


class Process(NamedTuple):
    pool: str | None  # pods reuse each other's pids
    pid: int | None


@dataclass(frozen=True, slots=True)
class Death:
    fault: Fault
    running: frozenset[Run]  # surely; a job may also have begun and not yet told the journal


class Processes:
    def __init__(self, evidence: Evidence) -> None:
        claims = {(claim.job, claim.token): claim for claim in evidence.claims}
        self.claim_of = {run: claim for run in evidence.runs if (claim := claims.get((run.job, run.token)))}
        self.runs_in: defaultdict[Process, list[Run]] = defaultdict(list)
        self.runs_of_job: defaultdict[int, list[Run]] = defaultdict(list)
        for run in sorted(self.claim_of, key=lambda run: run.started):
            self.runs_in[self.of(run)].append(run)
            self.runs_of_job[run.job].append(run)
        self.claims_of_job: defaultdict[int, list[Claim]] = defaultdict(list)
        for each in sorted(evidence.claims, key=lambda claim: claim.taken):
            self.claims_of_job[each.job].append(each)
        self._last_alive = {each: max(run.last_alive for run in runs) for each, runs in self.runs_in.items()}
        self._cancels: defaultdict[int, list[Cancel]] = defaultdict(list)
        for call in evidence.cancels:
            self._cancels[call.job].append(call)
        self._losses = [fault for fault in evidence.faults if fault.kind in _LOSSES_OF_A_POOL]

        kills = [fault for fault in evidence.faults if fault.kind is FaultKind.KILL_CHILD]
        crashes = [
            Fault(FaultKind.CRASH_JOB, run.last_alive, claim.ended, claim.pool, run.pid)
            for run, claim in self.claim_of.items()
            if run.crashed
        ]
        self.deaths = [Death(fault, self._cut_short_by(fault)) for fault in (*kills, *crashes)]

    def of(self, run: Run) -> Process:
        return Process(self.claim_of[run].pool, run.pid)

    def sure_end(self, run: Run) -> float:
        """One with no end in the journal ran for as long as both its process and its claim lasted."""
        if run.ended is not None:
            return run.ended
        return max(run.last_alive, min(self._last_alive[self.of(run)], self.claim_of[run].ended))

    def pool_losses(self, claim: Claim) -> list[Fault]:
        return [fault for fault in self._losses if _overlap(fault, claim)]

    def excused_from(self, run: Run) -> float:
        """When its limits and its order key may go to another job, though this run has not stopped."""
        claim = self.claim_of[run]
        if claim.ending is not Ending.CANCELLED:
            # Nobody can stop a job in a pool that is out of touch.
            return claim.ended if self.pool_losses(claim) else math.inf
        # The server starts that clock after the call, and before it ends the claim.
        asked = (call.asked for call in self._cancels[run.job] if call.asked <= claim.ended)
        return max(asked, default=claim.ended) + terms.STOPPING_SECONDS

    def deaths_of(self, claim: Claim, run: Run | None) -> list[Death]:
        """A worker may die with its job begun and no entry written, and then its pid is unknown."""
        return [
            death
            for death in self.deaths
            if _overlap(death.fault, claim) and (run is None or run.pid == death.fault.pid)
        ]

    def _cut_short_by(self, fault: Fault) -> frozenset[Run]:
        runs = self.runs_in.get(Process(fault.pool, fault.pid), ())
        return frozenset(run for run in runs if run.ended is None and _overlap(fault, self.claim_of[run]))


def _overlap(fault: Fault, claim: Claim) -> bool:
    return fault.pool in (None, claim.pool) and fault.began <= claim.ended and claim.taken <= fault.ended
