"""The one place that decides whether a ready job may be claimed."""

import math
from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from queuety.db.session import Session
from queuety.jobs.definition import Definition
from queuety.jobs.sql.claims import Candidate, token_of
from queuety.jobs.sql.lanes import Head
from queuety.limits import permits
from queuety.limits.gated import Gated
from queuety.limits.group_state import PLAIN, GroupState, Source
from queuety.limits.groups import ConcurrencyLimiter
from queuety.limits.permits import Permits
from queuety.limits.rates import RateOverride
from queuety.limits.resources.admission import ResourceAdmission
from queuety.limits.rules import Permit, Rule
from queuety.limits.sql import gates, group_states
from queuety.limits.suspects import Suspects
from queuety.models import Budgets, Claim, Closures, Limits, Pace, Reason, fold

# A rate that a job has computed may have changed since, so one job is then let through to compute it again.
_COMPUTED_RATE_SECONDS = 30


@dataclass(slots=True, eq=False)
class JobType:
    """A job as one worker knows it."""

    number: int  # its place in shared memory
    definition: Definition
    layers: tuple[Gated, ...]  # those of its middleware that are known without its arguments, outermost first
    rules: tuple[Rule, ...]  # theirs, for a job with no group
    group_rates: tuple[Pace, ...]
    may_prefetch: bool
    is_async: bool
    needs_thread: bool  # it is plain, or has plain code around it

    def limits_of(self, head: Head) -> Limits:
        return head.limits.completed_by(self.definition.limits, checked=head.checked)

    def rules_in(self, group: str | None, overriding_rate: Pace | None) -> tuple[Rule, ...]:
        if not (overriding_rate or self.group_rates):
            return self.rules
        override = [RateOverride(overriding_rate, self.layers)] if overriding_rate else []
        name = self.definition.name
        rules = (layer.rule_in(name, group, overriding_rate) for layer in (*override, *self.layers))
        return tuple(filter(None, rules))


class Grant(Struct, frozen=True):
    """A locked row that has passed every limit."""

    type: JobType
    row: Candidate
    limits: Limits  # as its code has them
    claim: Claim
    permits: dict[Rule, Permit]


class _Lane(Struct, frozen=True):
    """What is the same for the rows of one handler with the same limits."""

    type: JobType
    own_limits: Limits
    limits: Limits  # with its group's override
    overriding_rate: Pace | None
    rules: tuple[Rule, ...]
    is_counted: bool  # in a group or a budget
    gates: list[str]


class Admission:
    """For one transaction. Whatever refuses a job goes on refusing the later jobs that it applies to."""

    def __init__(
        self,
        db: Session,
        types: Mapping[str, JobType],
        budgets: Budgets,
        resources: ResourceAdmission,
        suspects: Suspects,
        fetch_id: int,
    ) -> None:
        """`types` goes by folded name."""
        self._read_closures = gates.defer_closures(db)
        self.concurrency = ConcurrencyLimiter(db, budgets)
        self.suspects = suspects
        self.refusals: set[Reason] = set()
        self.reopens_in = math.inf  # the soonest that a closed handler's lanes open
        self.needed_gates: set[str] = set()
        self.busy_gates: set[str] = set()  # those of them that another transaction holds
        self.met_expired = False
        self.met_group_or_budget = False
        self._has_skipped = False
        self._db = db
        self._types = types
        self._resources = resources
        self._fetch_id = fetch_id
        self._refused: set[JobType] = set()
        self._refused_lanes: set[tuple[JobType, str | None]] = set()  # each with its group
        self._group_states: dict[tuple[str, str], GroupState] = {}  # of groups that rows leave to their job
        self._held: set[str] = set()  # of each gate one spelling

    @cached_property
    def closures(self) -> Closures:
        return self._read_closures()

    @property
    def has_passed_over(self) -> bool:
        return bool(self.refusals or self.busy_gates or self._has_skipped or self.met_expired)

    def open_type(self, queue: str, handler: str, group: str | None) -> JobType | None:
        """The job of a lane, unless it is unknown here, or closed, or has been refused."""
        kind = self._types.get(fold(handler))
        self._has_skipped |= kind is None
        if kind and (closure := self.closures.of(queue, group, kind.definition.name, handler)):
            self._note(closure.reason, closure.seconds_left)
            return None
        return None if kind in self._refused else kind

    def takes_turns(self, head: Head) -> bool:
        """Whether this row's job is a fair one that may start here."""
        kind = self._types.get(fold(head.handler))
        return bool(kind and kind.definition.fair and self.open_type(head.queue, head.handler, None))

    def room(self, head: Head) -> float:
        """How many jobs of this row's lane seem to be able to start. It takes no lock."""
        if (lane := self._lane(head)) is None:
            return 0
        limits = lane.limits
        self.met_group_or_budget |= not self.concurrency.limits_nothing(head.queue, limits)
        if not self.busy_gates.isdisjoint(lane.gates):
            return 0
        if reason := self.concurrency.shut(head.queue, limits):
            self._note(reason)
            return 0
        room = self.concurrency.glimpse(limits)
        if room is not None and room <= 0:
            self._note(Reason.CONCURRENCY)
        return math.inf if room is None else room

    def screen(self, heads: Sequence[Head]) -> list[Head]:
        """Those of the rows that are worth locking."""
        rooms: dict[tuple[str, Limits], float] = {}
        passed = Counter[str | None]()
        worthy = []
        for head in filter(self._is_live, heads):
            if (lane := (head.handler, head.limits)) not in rooms:
                rooms[lane] = self.room(head)
            if passed[head.limits.group or head.handler] < rooms[lane]:
                passed[head.limits.group or head.handler] += 1
                worthy.append(head)
        return worthy

    def admit(
        self, rows: Sequence[Candidate], heads: Sequence[Head], slots: int, prefetched: Container[int] = ()
    ) -> list[Grant]:
        """Decide on locked rows of one queue, and take their permits.

        `heads` has them in order, among the rows that other workers had locked first. The first jobs get the
        free `slots`. Those after them wait for a slot, so they must be `prefetched`, and reserve no memory.
        """
        lanes: dict[tuple[str, Limits, bool], _Lane | None] = {}
        wanted = {}
        for row in rows:
            head = row.head
            if (key := (head.handler, head.limits, head.checked)) not in lanes:
                lanes[key] = self._lane(head)
            if self._is_live(head) and (lane := lanes[key]):
                wanted[head.id] = lane, row
        shared = self._count(heads[0].queue, [lane for lane, _ in wanted.values()])
        grants: list[Grant] = []
        for head in heads:
            if Reason.WORKER_MEMORY in self.refusals:
                break
            has_slot = len(grants) < slots
            if job := wanted.get(head.id):
                if grant := self._decide(*job, shared, has_slot, head.id in prefetched):
                    grants.append(grant)
            elif has_slot and (kind := self.open_type(head.queue, head.handler, head.limits.group)):
                # The other worker may be about to refuse it. Its place in line for memory holds here too.
                self._fits_resources(kind)
        if shared and (lost := shared.save()):
            for grant in grants:
                for rule in [rule for rule in grant.permits if (rule.gate, grant.claim.token) in lost]:
                    del grant.permits[rule]  # the job asks again when it runs
        return grants

    def refuse_async_jobs(self) -> None:
        """For a worker whose event loop is blocked, where they could not start."""
        self._refused.update(kind for kind in self._types.values() if kind.is_async)

    def is_held(self, head: Head) -> bool:
        """Whether its group's pause or rate holds this row's lane."""
        kind = self._types.get(fold(head.handler))
        return bool(kind and head.group_state is not PLAIN and self._is_held(kind, head.group_state))

    def held_after(self, handler: str, group: str, count: int) -> list[str]:
        """Up to so many of the groups after this one whose lanes of this handler are held."""
        kind, states = self._types[fold(handler)], group_states.following(self._db, handler, group, count)
        return [name for name, state in states.items() if self._is_held(kind, state)]

    def pass_over(self, kinds: Collection[JobType]) -> None:
        self._refused.update(kinds)
        self._has_skipped |= bool(kinds)

    def limits_nothing(self, head: Head, limits: Limits) -> bool:
        """Whether any number of the jobs of this row's lane may run at once, as far as its group goes."""
        is_plain = self._group_state(head, limits.group) == PLAIN
        return is_plain and self.concurrency.limits_nothing(head.queue, limits)

    def wait_for_gates(self, names: Collection[str]) -> None:
        """Only before any ready row is locked, or a gate's holder may have to wait for this transaction.

        A read with SKIP LOCKED keeps the index entry of a row that it skips, which the row's claim needs.
        """
        gates.hold(self._db, *names)
        self._held.update(names if len(names) < 2 else gates.try_hold(self._db, list(names)))

    def _is_live(self, head: Head) -> bool:
        self.met_expired |= head.expired
        return not head.expired

    def _lane(self, head: Head) -> _Lane | None:
        """None for one that may start no job now."""
        if (kind := self.open_type(head.queue, head.handler, head.limits.group)) is None:
            return None
        limits = own_limits = kind.limits_of(head)
        if (kind, limits.group) in self._refused_lanes:
            return None
        if (state := self._group_state(head, limits.group)) is not PLAIN:
            if self._is_held(kind, state):
                return None
            limits = state.applied_to(limits)
        rules, own = kind.rules_in(limits.group, state.rate), self.concurrency.gates_of(head.queue, limits)
        return _Lane(kind, own_limits, limits, state.rate, rules, bool(own), own + permits.gates_of(rules))

    def _is_held(self, kind: JobType, state: GroupState) -> bool:
        if closure := state.closure(kind.definition.name, kind.group_rates, _COMPUTED_RATE_SECONDS):
            self.met_group_or_budget = True
            self._note(closure.reason, closure.seconds_left)
        return closure is not None

    def _group_state(self, head: Head, group: str | None) -> GroupState:
        if group is None or head.limits.group:
            return head.group_state
        if (lane := (head.handler, group)) not in self._group_states:
            self._group_states[lane] = group_states.of_lane(self._db, *lane)
        return self._group_states[lane]

    def _count(self, queue: str, jobs: Sequence[_Lane]) -> Permits | None:
        """Take the gates that nobody else holds, and read what is in use behind them."""
        # In the order of the jobs, since of two spellings the first gets the gate.
        needed = dict.fromkeys(gate for job in jobs for gate in job.gates)
        self.needed_gates.update(needed)
        if not (new := [gate for gate in needed if gate not in self._held]):
            return self._read_use(queue, jobs)
        # With those that it holds, so that a second spelling of one is not counted as a gate of its own.
        names = [*self._held, *new]
        existing = gates.hold_existing(self._db, names)
        shared = self._read_use(queue, jobs)
        self._held |= gates.hold_new(self._db, names, existing())
        self.busy_gates |= needed.keys() - self._held
        held = [job for job in jobs if self._held.issuperset(job.gates)]
        # That read is no good for a gate that was locked after it, or beside another spelling of a group.
        return shared if existing().issuperset(needed) else self._read_use(queue, held)

    def _read_use(self, queue: str, jobs: Sequence[_Lane]) -> Permits | None:
        if not all(self.concurrency.limits_nothing(queue, job.limits) for job in jobs if job.is_counted):
            self.concurrency.count(queue, {job.limits.group for job in jobs if job.limits.group})
        rules = [rule for job in jobs for rule in job.rules]
        return Permits(self._db, Counter(rules), Source.DEFINITION) if rules else None

    def _decide(
        self, lane: _Lane, row: Candidate, shared: Permits | None, has_slot: bool, prefetched: bool
    ) -> Grant | None:
        kind, limits, head = lane.type, lane.limits, row.head
        if kind in self._refused or not self._held.issuperset(lane.gates):
            return None
        if self._refused_lanes and (kind, limits.group) in self._refused_lanes:
            return None
        if lane.is_counted and (reason := self.concurrency.refusal(head, limits, fair=kind.definition.fair)):
            self._note(reason)
            return None
        if not self.suspects.admit(row.max_neighbours):
            self._note(Reason.ISOLATION)
            return None
        token = token_of(head.id, self._fetch_id)
        claim = claim_of(row, token, limits, prefetched=prefetched, overriding_rate=lane.overriding_rate)
        rules = self._rules_with_room(lane, claim, shared) if shared else []
        if rules is None or (has_slot and not self._fits_resources(kind)):
            return None

        if has_slot:
            self._resources.admit(kind.number)
        if lane.is_counted:
            self.concurrency.grant(head, limits)
        self.suspects.grant(row.max_neighbours)
        taken = {rule: shared.grant(rule, claim) for rule in rules} if shared else {}
        return Grant(kind, row, lane.own_limits, claim, taken)

    def _rules_with_room(self, lane: _Lane, claim: Claim, shared: Permits) -> list[Rule] | None:
        """None if the job must wait in its lane. Any other refusal is its middleware's to act on."""
        for position, rule in enumerate(lane.rules):
            if (wait := shared.wait(rule, claim)) is None:
                continue
            if not (rule.keeps_place and rule.defers):
                return list(lane.rules[:position])
            shared.refuse(rule, claim, wait)
            if rule.closes_lanes:
                self._refused.add(lane.type)
            else:
                self._refused_lanes.add((lane.type, lane.limits.group))
            self._note(gates.reason_of(rule.gate), wait)
            return None
        return list(lane.rules)

    def _fits_resources(self, kind: JobType) -> bool:
        if reason := self._resources.refusal(kind.number):
            self._refused.add(kind)
            self._note(reason)
        return reason is None

    def _note(self, reason: Reason, seconds_left: float = math.inf) -> None:
        self.refusals.add(reason)
        self.reopens_in = min(self.reopens_in, seconds_left)


def claim_of(
    row: Candidate,
    token: int,
    limits: Limits,
    *,
    prefetched: bool = False,
    overriding_rate: Pace | None = None,
) -> Claim:
    head = row.head
    return Claim(
        head.id, token, head.queue, head.handler, row.payload, row.attempt, head.checked, limits.group,
        row.waited, prefetched, row.max_neighbours, row.metadata, row.run_id, row.batch_id,
        row.has_saved, row.was_claimed, row.nonce, bool(row.is_called_off), row.types,
        bool(row.is_still_stopping), bool(row.is_called), bool(row.is_durable), bool(row.is_encrypted),
        overriding_rate,
    )  # fmt: skip
