"""Locking ready rows and writing claims on those that are admitted, until the free slots are filled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from msgspec import Struct

from queuety.backoff import retry_delay
from queuety.db.session import Session
from queuety.features.unique import debounce
from queuety.jobs.sql import claims
from queuety.jobs.sql.claims import Among, Candidate, Terms
from queuety.jobs.sql.lanes import Head, Start
from queuety.limits.admission import Admission, Grant, JobType, claim_of
from queuety.limits.rules import Permit, Rule
from queuety.models import Claim, Reason, fold
from queuety.php import rows as php
from queuety.php.rows import NO_RUNTIME, Runtime
from queuety.pool.context import PoolContext
from queuety.worker.fetch.prefetch import prefetch_size

SPARE_ROWS = 31  # to read beyond the wanted ones: other workers may have locked some


@dataclass(frozen=True, slots=True)
class FreeSlots:
    """What a worker has room for."""

    wanted: int  # to be filled now
    slots: int  # also those that the CPU keeps empty for now
    freed: int  # slots whose jobs this transaction settles
    prefetch: int  # the most jobs for one slot
    yields_to_suspects: bool  # it can be replaced, and no other worker of the pool could take them


class Work(Struct, frozen=True):
    """For one slot: a job, or several quick ones that are prefetched."""

    type: JobType
    claims: Sequence[Claim]
    permits: dict[Rule, Permit]
    max_attempts: int


class Claimer:
    """For one transaction."""

    def __init__(self, db: Session, context: PoolContext, admission: Admission, free: FreeSlots) -> None:
        self.work: list[Work] = []
        self.wanted = free.wanted
        self.last: Head | None = None  # the row that was claimed last
        self._db = db
        self._context = context
        self._admission = admission
        self.free = free

    @property
    def isolating(self) -> bool:
        return any(most is not None for most in self._admission.suspects.company)

    @property
    def meets_suspect(self) -> bool:
        """It has come to a suspect of a crash, which needs a fresh worker."""
        refused = self._admission.suspects.needs_fresh_worker
        return refused and self.free.yields_to_suspects and not self.isolating

    @property
    def done(self) -> bool:
        return self.wanted <= 0 or Reason.WORKER_MEMORY in self._admission.refusals or self.meets_suspect

    @property
    def among(self) -> Among:
        if self.isolating:
            return Among.SUSPECTS
        return Among.OTHERS if Reason.ISOLATION in self._admission.refusals else Among.ALL

    def claim_locked(self, rows: Sequence[Candidate]) -> bool:
        """Returns whether they were all claimed."""
        heads = [row.head for row in rows]
        for head in {head.handler: head for head in heads}.values():
            if self._prefetch_size(head, None) > 1 or self._admission.takes_turns(head):
                return False
        return not rows or self._claim_each(rows, heads) == len(rows)

    def claim(self, heads: Sequence[Head], ready: int | None = None, start: Start | None = None) -> None:
        """Claim what it can of these rows, in their order. `ready` counts the queue's, if they are all."""
        while not self.done and (heads := self._admission.screen(heads)):
            sizes: dict[tuple[str, bool, str | None], int] = {}
            singles = []
            for head in heads:
                if (lane := (head.handler, head.alone, head.limits.group)) not in sizes:
                    sizes[lane] = self._prefetch_size(head, ready)
                if sizes[lane] > 1:
                    break
                singles.append(head)
            if singles:
                heads = heads[self._claim_singles(singles) :]
            else:
                self._prefetch(first := heads[0], sizes[lane], start)
                heads = [head for head in heads if _lane_of(head) != _lane_of(first)]

    def _prefetch_size(self, head: Head, ready: int | None) -> int:
        """Jobs go alone if they have a limit, a free slot each, or a group without being fair."""
        kind = self._context.types.get(fold(head.handler))
        if head.alone or not kind or not kind.may_prefetch or self.isolating:
            return 1
        limits, job = kind.limits_of(head), kind.definition
        if (limits.group or job.computes_group) and not (job.fair and head.limits.group):
            return 1
        if not head.checked and job.max_attempts == 1:
            return 1
        profile = self._context.shared.profile(kind.number)
        mean, free = profile.mean_seconds if profile else None, self.free
        size = prefetch_size(
            mean, free.prefetch - len(self.work), ready=ready, children=self._context.options.most
        )
        if size <= free.slots or not self._admission.concurrency.limits_nothing(head.queue, limits):
            return 1
        return size

    def _claim_singles(self, heads: Sequence[Head]) -> int:
        """Returns how many of the rows it has dealt with."""
        rows = claims.lock_first_of(self._db, heads, self.wanted, self.among)
        if len(rows) == self.wanted:
            locked = {row.head.id for row in rows}
            heads = heads[: max(n for n, head in enumerate(heads, 1) if head.id in locked)]
        self._claim_each(rows, heads)
        return len(heads)

    def _claim_each(self, rows: Sequence[Candidate], heads: Sequence[Head]) -> int:
        alike: dict[tuple[int, Terms], list[Claim]] = defaultdict(list)
        grants = self._admission.admit(debounce.claimable(self._db, rows, heads), heads)
        for grant in grants:
            terms, claim = self._terms(grant), grant.claim
            alike[claim.attempt, terms].append(claim)
            self.work.append(Work(grant.type, (claim,), grant.permits, terms.max_attempts))
            self.last = grant.row.head
        for (_, terms), taken in alike.items():
            claims.take(self._db, taken, terms, self._context.identity.name)
        self.wanted -= len(grants)
        return len(grants)

    def _prefetch(self, lane: Head, size: int, start: Start | None) -> None:
        position = start.position if start and start.priority == lane.priority else None
        if self._admission.met_expired:
            position = lane.position  # past those
        rows = claims.lock_prefetch(self._db, lane, size, self.among, position)
        alike = list(takewhile(lambda row: _alike(row, rows[0]), rows))
        kind = self._context.types[fold(lane.handler)]
        if len(alike) < 2 or alike[0].attempt >= _max_attempts(alike[0], kind):  # a last attempt goes alone
            self._claim_each(rows[:1], [rows[0].head if rows else lane])
            return
        for grant in self._admission.admit(alike[:1], [alike[0].head]):
            terms = self._terms(grant)
            taken = [claim_of(row, grant.claim.token, grant.limits, prefetched=True) for row in alike]
            claims.take(self._db, taken, terms, self._context.identity.name)
            self.work.append(Work(grant.type, taken, grant.permits, terms.max_attempts))
            self.last, self.wanted = lane, 0  # these should start before more is fetched

    def _terms(self, grant: Grant) -> Terms:
        row, job = grant.row, grant.type.definition
        runtime = Runtime.of(row.payload) or NO_RUNTIME
        return Terms(
            None if grant.limits == row.head.limits else grant.limits,
            runtime.max_attempts or _max_attempts(row, grant.type),
            retry_delay(runtime.backoff or job.backoff or self._context.settings.retry_backoff, row.attempt),
            job.has_failed_hook,
            job.options.get("order_on_burial") == "continue",
        )


def _lane_of(head: Head) -> tuple[str, int, str | None]:
    return head.handler, head.priority, head.limits.group


def _max_attempts(row: Candidate, kind: JobType) -> int:
    return php.max_attempts(row.max_attempts, kind.definition.max_attempts, checked=row.head.checked)


def _alike(row: Candidate, first: Candidate) -> bool:
    """Whether one set of terms suits both."""
    return (
        (row.attempt, row.max_attempts) == (first.attempt, first.max_attempts)
        and (row.head.limits, row.head.checked) == (first.head.limits, first.head.checked)
        and Runtime.of(row.payload) is None
    )
