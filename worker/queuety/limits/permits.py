"""The permits of rates, locks and throttles, many to a transaction.

A claim takes those that are known from its job's definition. A running job asks the broker for the others.
"""

import random
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.jobs.context import Attempt
from queuety.limits.group_state import Hold, Source
from queuety.limits.rates import GroupRateRule, RateRule
from queuety.limits.rates import sql as rates
from queuety.limits.rates.lines import WaitingLines
from queuety.limits.rules import Permit, Rule
from queuety.limits.sql import gates, group_states
from queuety.models import Claim, Pace

T = TypeVar("T")


def gates_of(rules: Iterable[Rule]) -> list[str]:
    """Those that must be held to decide on these rules."""
    return [rule.gate for rule in rules if rule.needs_gate]


class Permits:
    """Reads the state of some rules, decides job by job without a statement, and then writes it all."""

    def __init__(self, db: Session, demand: Mapping[Rule, int], source: Source) -> None:
        """`demand` counts the jobs that may ask under each rule, and `source` is where those were found.

        This only reads. A rule may be asked about only if its gate was held by then.
        """
        self._db = db
        by_kind: dict[type[Rule], dict[Rule, int]] = defaultdict(dict)
        for rule, jobs in demand.items():
            by_kind[type(rule)][rule] = jobs
        self._limiters = {kind: kind.limiter(db, rules) for kind, rules in by_kind.items()}
        self._asked: set[Rule] = set()
        self._closing: dict[Rule, float] = {}
        self._source = source
        self._holding: dict[tuple[GroupRateRule, str], float] = {}  # with the handler, as its rows name it

    def wait(self, rule: Rule, claim: Claim) -> float | None:
        """None if there is a permit to be had, and otherwise the seconds until it is worth asking again."""
        if rule.pace and rule not in self._asked:
            self._asked.add(rule)
            gates.set_pace(self._db, rule.gate, rule.handler, rule.pace)
        return self._limiters[type(rule)].wait(rule, claim)

    def grant(self, rule: Rule, claim: Claim, earlier: Permit | None = None) -> Permit:
        permit = self._limiters[type(rule)].grant(rule, claim, earlier)
        if isinstance(rule, GroupRateRule) and (wait := self.wait(rule, claim)) is not None:
            self.refuse(rule, claim, wait)  # the next job, which then need not be locked to find that out
        return permit

    def refuse(self, rule: Rule, claim: Claim, wait: float) -> None:
        self._limiters[type(rule)].refuse(rule, claim)
        if rule.closes_lanes:
            self._closing[rule] = wait
        elif isinstance(rule, GroupRateRule) and rule.keeps_place:
            self._holding[rule, claim.handler] = wait

    def save(self) -> dict[tuple[str, int], float]:
        """Returns the wait for each gate and token whose permit was lost after all."""
        lost = {key: wait for limiter in self._limiters.values() for key, wait in limiter.save().items()}
        gates.hold(self._db, *(rule.gate for rule in self._closing if not rule.needs_gate))
        for rule, wait in self._closing.items():
            gates.close(self._db, rule.gate, rule.handler, wait)
        for (rate, handler), wait in self._holding.items():
            source = Source.OVERRIDE if rate.is_override else self._source
            hold = Hold(source, Pace(rate.most, rate.window), wait)
            group_states.hold(self._db, rate.gate, handler, rate.group, hold)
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
        self._lines = WaitingLines()
        self._random = random.Random()  # not the one that a job may seed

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
            rule = request.rule
            if isinstance(answer, float) and isinstance(rule, RateRule) and not rule.keeps_place:
                answer = self._lines.delay(rule, answer, time.monotonic(), self._random.random())
            request.answer = answer


def _decide(db: Session, requests: list[_Request]) -> list[Permit | float | None]:
    """None for a request that must ask again: an earlier one has its gate under another spelling."""
    needed = list(dict.fromkeys(gates_of(request.rule for request in requests)))
    gates.hold(db, *needed)
    spelt = list(filter(gates.is_group_rate, needed))
    respelt = set(spelt) - gates.try_hold(db, spelt) if len(spelt) > 1 else set()
    served = [request for request in requests if request.rule.gate not in respelt]
    answers = dict(zip(served, _answers(db, served), strict=True))
    return [answers.get(request) for request in requests]


def _answers(db: Session, requests: list[_Request]) -> list[Permit | float]:
    # Also where it had no permit: this may be the repeat of a transaction whose commit was never answered.
    rates.give_back(db, [(r.rule.gate, r.claim.token) for r in requests if isinstance(r.rule, RateRule)])
    permits = Permits(db, Counter(request.rule for request in requests), Source.ATTEMPT)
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
