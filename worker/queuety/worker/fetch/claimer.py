"""Writing claims on ready rows that are admitted: for the free slots, and then for the prefetch."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass

from msgspec import Struct

from queuety.backoff import retry_delay
from queuety.db.session import Session
from queuety.features.unique import debounce
from queuety.jobs.sql import claims, lanes
from queuety.jobs.sql.claims import Among, Candidate, Terms
from queuety.jobs.sql.lanes import Head
from queuety.limits.admission import Admission, Grant, JobType
from queuety.limits.resources.admission import ResourceAdmission
from queuety.limits.rules import Permit, Rule
from queuety.models import MAX_PREFETCHED_BYTES, Claim, Limits, Profile, Reason, fold
from queuety.php import rows as php
from queuety.php.rows import NO_RUNTIME, RUNTIME_KEY, Runtime
from queuety.pool.context import PoolContext
from queuety.settings import MB
from queuety.worker.fetch.prefetch import QUICK_SECONDS, Prefetch

SPARE_ROWS = 31  # to read beyond the wanted ones: other workers may have locked some


@dataclass(frozen=True, slots=True)
class FreeSlots:
    """What a worker has room for."""

    count: int
    prefetch: Prefetch
    yields_to_suspects: bool  # it can be replaced, and no other worker of the pool could take them


class Work(Struct, frozen=True):
    type: JobType
    claim: Claim
    permits: dict[Rule, Permit]
    max_attempts: int
    profile: Profile | None  # if it is a quick job, which could be prefetched


class Claimer:
    """For one transaction. Jobs are claimed in their order, so the prefetch ends at one that needs a slot."""

    def __init__(
        self,
        db: Session,
        context: PoolContext,
        admission: Admission,
        resources: ResourceAdmission,
        free: FreeSlots,
        ahead: int,
    ) -> None:
        """`ahead` is how many rows to ask for beyond the free slots."""
        self.work: list[Work] = []
        self.last: Head | None = None  # the row that was claimed last
        self.met_single = False  # it has claimed a job that is not quick, or stopped at one
        self._db = db
        self._context = context
        self._admission = admission
        self._resources = resources
        self.slots = free.count  # still to be filled
        self._ahead = ahead
        self._is_short = False
        self._prefetch = copy(free.prefetch)
        self._yields_to_suspects = free.yields_to_suspects
        self._profiles: dict[tuple[str, str, Limits, bool], Profile | None] = {}

    @property
    def wanted(self) -> int:
        return self.slots + self._ahead

    @property
    def prefetching(self) -> bool:
        return self._ahead > 0

    @property
    def isolating(self) -> bool:
        return any(most is not None for most in self._admission.suspects.company)

    @property
    def meets_suspect(self) -> bool:
        """It has come to a suspect of a crash, which needs a fresh worker."""
        refused = self._admission.suspects.needs_fresh_worker
        return refused and self._yields_to_suspects and not self.isolating

    @property
    def done(self) -> bool:
        return self.wanted <= 0 or Reason.WORKER_MEMORY in self._admission.refusals or self.meets_suspect

    @property
    def among(self) -> Among:
        if self.isolating:
            return Among.SUSPECTS
        return Among.OTHERS if Reason.ISOLATION in self._admission.refusals else Among.ALL

    def end_prefetch(self) -> None:
        self._ahead = 0

    def leave_shares(self, ready: int) -> None:
        """For a backlog that is known to be this short. The pool's other workers get their part of it."""
        self._is_short, share = True, math.ceil(ready / self._context.options.most)
        if share < ready:
            self._ahead = min(self._ahead, max(share - self.slots, 0))

    def claim(self, heads: Sequence[Head]) -> None:
        """Claim what it can of these rows, in their order."""
        while not self.done and (heads := self._admission.screen(heads)):
            if self.prefetching and not any(map(self._profile_of_head, heads)):
                self.met_single = True
                self.end_prefetch()
                continue
            wanted = self.wanted
            rows = claims.lock_first_of(self._db, heads, wanted, self.among, prefetching=self.prefetching)
            passed = len(heads)
            if len(rows) == wanted:
                locked = {row.head.id for row in rows}
                passed = max(n for n, head in enumerate(heads, 1) if head.id in locked)
            self.claim_locked(rows, heads[:passed])
            heads = heads[passed:]

    def claim_fronts(self, counts: Mapping[Head, int], *, in_turn: bool = False) -> None:
        """Claim from the first rows of these lanes: lane after lane, or one from each `in_turn`."""
        if len(counts) != 1:
            heads = lanes.fronts(self._db, counts, self.among)
            self.claim(_in_turn(heads) if in_turn else heads)
            return
        ((lane, count),) = counts.items()
        count = min(count, self.wanted)
        if rows := claims.lock_front_of(self._db, lane, count, self.among, prefetching=self.prefetching):
            self.claim_locked(rows, [row.head for row in rows])

    def claim_locked(self, rows: Sequence[Candidate], heads: Sequence[Head]) -> bool:
        """`heads` has these among the rows that others had locked. Returns whether none was refused."""
        rows, before = debounce.claimable(self._db, rows, heads), len(self.work)
        while not self.done:
            fitting, profiles = self._that_fit(rows)
            # The jobs for the free slots count as prefetched too, where others wait behind them.
            waits = len(fitting) > self.slots or self._prefetch.jobs > self._prefetch.slots
            waits |= self.prefetching and not self._is_short
            fitting = claims.with_payloads(self._db, fitting)
            self._take(self._admission.admit(fitting, heads, self.slots, profiles if waits else ()), profiles)
            if not (rows := rows[len(fitting) :]):
                break
            if not self.slots:
                self.end_prefetch()
        return self.done or len(self.work) - before == len(heads)

    def _that_fit(self, rows: Sequence[Candidate]) -> tuple[list[Candidate], dict[int, Profile]]:
        """The first rows, as far as there is room for them, and the profiles of those that are quick."""
        prefetch, profiles = copy(self._prefetch), dict[int, Profile]()
        prefetch.room = min(prefetch.room, self._ahead)
        headroom = self._context.settings.resource_system_memory_headroom_mb * MB
        for number, row in enumerate(rows):
            profile = self._profile(row)
            self.met_single |= profile is None
            if number >= self.slots and not (profile and prefetch.fits(profile, headroom)):
                return list(rows[:number]), profiles
            if profile:
                profiles[row.head.id] = profile
                prefetch.hold(profile, in_slot=number < self.slots)
        return list(rows), profiles

    def _take(self, grants: Sequence[Grant], profiles: Mapping[int, Profile]) -> None:
        alike: dict[tuple[object, ...], tuple[Terms, list[Claim]]] = {}
        for grant in grants:
            claim, row = grant.claim, grant.row
            profile = profiles.get(claim.id)
            runtime = None if profile else Runtime.of(row.payload)
            key = (
                grant.type,
                row.head.limits,
                claim.checked,
                claim.attempt,
                row.max_attempts,
                runtime,
                claim.prefetched,
            )
            terms, taken = alike.get(key) or alike.setdefault(
                key, (self._terms(grant, runtime or NO_RUNTIME), [])
            )
            taken.append(claim)
            self.work.append(Work(grant.type, claim, grant.permits, terms.max_attempts, profile))
            if profile:
                self._prefetch.hold(profile, in_slot=self.slots > 0)
            if self.slots:
                self.slots -= 1
            else:
                self._ahead -= 1
            self.last = row.head
        statements: dict[tuple[Terms, int, bool], list[Claim]] = defaultdict(list)
        for terms, taken in alike.values():
            statements[terms, taken[0].attempt, taken[0].prefetched] += taken
        for (terms, _, _), taken in statements.items():
            claims.take(self._db, taken, terms, self._context.identity.name)
        if not (self.slots or self._prefetch.slots):
            self.end_prefetch()

    def _profile(self, row: Candidate) -> Profile | None:
        """None unless the job is quick, takes no permit, and comes to no harm if its pool is lost."""
        head, payload = row.head, row.payload
        if row.max_neighbours is not None or payload is None:
            return None
        if len(payload) > MAX_PREFETCHED_BYTES or RUNTIME_KEY in payload:
            return None
        if (profile := self._profile_of_head(head)) and (row.max_attempts == 1 or not head.checked):
            kind = self._context.types[fold(head.handler)]
            if (most := _max_attempts(row, kind)) == 1:  # see `StartNotes`
                return (
                    profile if kind.definition.follow_up and self._context.options.concurrency == 1 else None
                )
            return None if row.attempt >= most else profile
        return profile

    def _profile_of_head(self, head: Head) -> Profile | None:
        if (lane := (head.queue, head.handler, head.limits, head.checked)) not in self._profiles:
            self._profiles[lane] = self._profile_of_lane(head)
        return None if head.alone else self._profiles[lane]

    def _profile_of_lane(self, head: Head) -> Profile | None:
        kind = self._context.types.get(fold(head.handler))
        if not (kind and kind.may_prefetch):
            return None
        limits, job = kind.limits_of(head), kind.definition
        # A group counts its claimed jobs. That of a fair job with no limit only says whose turn it is.
        if (limits.group or job.computes_group) and not (job.fair and head.limits.group):
            return None
        profile = self._context.shared.profile(kind.number)
        if (
            not profile
            or profile.mean_seconds > QUICK_SECONDS
            or self._resources.refusal_by_worker(kind.number)
        ):
            return None
        return profile if self._admission.limits_nothing(head, limits) else None

    def _terms(self, grant: Grant, runtime: Runtime) -> Terms:
        row, job = grant.row, grant.type.definition
        return Terms(
            None if grant.limits == row.head.limits else grant.limits,
            runtime.max_attempts or _max_attempts(row, grant.type),
            retry_delay(runtime.backoff or job.backoff or self._context.settings.retry_backoff, row.attempt),
            job.has_failed_hook,
            job.options.get("order_on_burial") == "continue",
        )


def _max_attempts(row: Candidate, kind: JobType) -> int:
    return php.max_attempts(row.max_attempts, kind.definition.max_attempts, checked=row.head.checked)


def _in_turn(heads: list[Head]) -> list[Head]:
    """The first row of each lane, then the second of each, and so on."""
    taken: dict[tuple[str, str | None], int] = {}

    def rank(head: Head) -> int:
        lane = head.handler, head.limits.group
        taken[lane] = taken.get(lane, 0) + 1
        return taken[lane]

    return sorted(heads, key=rank)
