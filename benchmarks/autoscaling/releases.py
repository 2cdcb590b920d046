"""A model of a release on trial: a canary's attempts and the old pods', for the operator's own rule."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, groupby

from queuety.scaling.sql.attempts import Attempt
from queuety_operator.planning.evidence import Evidence

CANARY_SECONDS = 300

_MOST_ATTEMPTS = 3
_BACKOFF_SECONDS = 2

# The chance that an attempt fails, by its handler's number, whether the canary runs it, and the time.
Risk = Callable[[int, bool, float], float]


@dataclass(frozen=True)
class Flow:
    per_second: float
    handlers: int  # the nth is 1/n as frequent as the first
    old_pods: int

    @classmethod
    def any(cls, chance: random.Random) -> "Flow":
        return cls(chance.choice((1, 5, 20)), chance.choice((1, 5, 30)), chance.choice((1, 3, 10)))


@dataclass(frozen=True)
class Trial:
    is_stopped: bool
    seconds: int


def play(flow: Flow, risk: Risk, chance: random.Random, *, doomed: float = 0) -> Trial:
    """The operator looks each second. A share of the jobs is `doomed`, and fails wherever it runs."""
    evidence, known = Evidence(), [str(handler) for handler in range(flow.handlers)]
    for second, ended in groupby(_attempts(flow, risk, chance, doomed), key=lambda each: int(each[0]) + 1):
        if second > CANARY_SECONDS:
            break
        evidence = evidence.after(attempt for _, attempt in ended)
        if evidence.culprit() or evidence.proves(known):
            return Trial(bool(evidence.culprit()), second)
    return Trial(bool(evidence.never_working()), CANARY_SECONDS)


def _attempts(
    flow: Flow, risk: Risk, chance: random.Random, doomed: float
) -> Iterator[tuple[float, Attempt]]:
    """The canary comes at time 0. Each attempt goes to any pod, and a failure on the canary uses none."""
    weights, now = [1 / (number + 1) for number in range(flow.handlers)], -30.0
    retries: list[tuple[float, int, int, int, bool]] = []
    for job in count():
        now += chance.expovariate(flow.per_second)
        new = (now, job, chance.choices(range(flow.handlers), weights)[0], 1, chance.random() < doomed)
        while (due := retries.pop(0) if retries and retries[0][0] <= now else new) is not None:
            at, job_id, handler, number, is_doomed = due
            on_canary = at >= 0 and not chance.randrange(flow.old_pods + 1)
            fails = is_doomed or chance.random() < risk(handler, on_canary, at)
            yield at, Attempt(job_id, str(handler), number, on_canary, "Error" if fails else None)
            if fails and (on_canary or number < _MOST_ATTEMPTS):
                retries.append((at + _BACKOFF_SECONDS, job_id, handler, number + (not on_canary), is_doomed))
            if due is new:
                break
