"""The permits of rates, locks and throttles, many to a transaction.

A claim takes those that are known from its job's definition. A running job asks the broker for the others.
"""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.jobs.context import Attempt
from queuety.limits.rates import RateRule
from queuety.limits.rates import sql as rates
from queuety.limits.rules import Permit, Rule
from queuety.limits.sql import gates
from queuety.models import Claim

T = TypeVar("T")


def gates_of(rules: Iterable[Rule]) -> list[str]:
    """Those that must be held to decide on these rules."""
    return [rule.gate for rule in rules if rule.needs_gate]


class Permits:
    """Reads the state of some rules, decides job by job without a statement, and then writes it all."""

    def __init__(self, db: Session, demand: Mapping[Rule, int]) -> None:
        """`demand` counts the jobs that may ask under each rule.

        This only reads. A rule may be asked about only if its gate was held by then.
        """
        self._db = db
        by_kind: dict[type[Rule], dict[Rule, int]] = defaultdict(dict)
        for rule, jobs in demand.items():
            by_kind[type(rule)][rule] = jobs
        self._limiters = {kind: kind.limiter(db, rules) for kind, rules in by_kind.items()}
        self._asked: set[Rule] = set()
        self._closing: dict[Rule, float] = {}

    def wait(self, rule: Rule, claim: Claim) -> float | None:
        """None if there is a permit to be had, and otherwise the seconds until it is worth asking again."""
        if rule.pace and rule not in self._asked:
            self._asked.add(rule)
            gates.set_pace(self._db, rule.gate, rule.handler, rule.pace)
        return self._limiters[type(rule)].wait(rule, claim)

    def grant(self, rule: Rule, claim: Claim, earlier: Permit | None = None) -> Permit:
        return self._limiters[type(rule)].grant(rule, claim, earlier)

    def refuse(self, rule: Rule, claim: Claim, wait: float) -> None:
        self._limiters[type(rule)].refuse(rule, claim)
        if rule.closes_lanes:
            self._closing[rule] = wait

    def save(self) -> dict[tuple[str, int], float]:
        """Returns the wait for each gate and token whose permit was lost after all."""
        lost = {key: wait for limiter in self._limiters.values() for key, wait in limiter.save().items()}
        gates.hold(self._db, *(rule.gate for rule in self._closing if not rule.needs_gate))
        for rule, wait in self._closing.items():
            gates.close(self._db, rule.gate, rule.handler, wait)
        return lost


@dataclass(slots=True, eq=False)
class _Request:
    claim: Claim
    rule: Rule
    earlier: Permit | None  # one that ran out before the job got to it
    answer: Permit | float | None = None


class PermitBroker:
    """Serves a worker's running jobs. Those that ask at the same time share a transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: deque[_Request] = deque()
        self._serving = threading.Lock()

    def transact(self, work: Callable[[Session], T]) -> T:
        return self._database.persist(work)

    def acquire(self, attempt: Attempt, rule: Rule) -> float | None:
        request = _Request(attempt.claim, rule, attempt.permits.pop(rule, None))
        while request.answer is None:
            self._waiting.append(request)
            with self._serving:
                if request.answer is None:
                    self._serve()
        if not isinstance(request.answer, Permit):
            return request.answer
        attempt.permits[rule] = request.answer
        return None

    def _serve(self) -> None:
        requests = [self._waiting.popleft() for _ in range(len(self._waiting))]
        answers = self.transact(lambda db: _decide(db, requests))
        for request, answer in zip(requests, answers, strict=True):
            request.answer = answer


def _decide(db: Session, requests: list[_Request]) -> list[Permit | float]:
    demand = Counter(request.rule for request in requests)
    gates.hold(db, *set(gates_of(demand)))
    # Also where it had no permit: this may be the repeat of a transaction whose commit was never answered.
    rates.give_back(db, [(r.rule.gate, r.claim.token) for r in requests if isinstance(r.rule, RateRule)])
    permits = Permits(db, demand)
    answers: list[Permit | float] = []
    for request in requests:
        if (wait := permits.wait(request.rule, request.claim)) is None:
            answers.append(permits.grant(request.rule, request.claim, request.earlier))
        else:
            permits.refuse(request.rule, request.claim, wait)
            answers.append(wait)
    lost = permits.save()
    return [
        lost.get((r.rule.gate, r.claim.token), answer) for r, answer in zip(requests, answers, strict=True)
    ]
