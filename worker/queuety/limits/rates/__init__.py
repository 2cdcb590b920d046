"""Rate limits. A start is counted a moment before its job begins, so it counts for that moment longer."""

import reprlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct

from queuety import checks
from queuety.db.session import Session
from queuety.errors import RateLimitExceeded, UsageError
from queuety.jobs import context
from queuety.limits.gated import Gated, Key, WhenBlocked
from queuety.limits.rates import sql
from queuety.limits.rules import Limiter, Permit, Rule
from queuety.limits.sql import gates, group_states
from queuety.models import Claim, Pace, Reason, Seconds

# How long after being called a job is still taken to be starting.
_START_SECONDS = 0.05
# Far from the limit a long allowance costs nothing, and spares a busy worker from asking twice.
_ROOMY_ALLOWANCE = 0.5


class RateRule(Rule, frozen=True):
    most: int
    window: float

    @staticmethod
    def limiter(db: Session, demand: Mapping[Any, int]) -> Limiter:
        return RateLimiter(db, demand)

    def allowance(self, starts: int) -> tuple[float, bool]:
        """How much longer than the window a start counts among so many, and whether to correct that later."""
        near_limit = starts > self.most / 2
        return min(max(self.window / 20, _START_SECONDS if near_limit else _ROOMY_ALLOWANCE), 1), near_limit


class GroupRateRule(RateRule, frozen=True):
    group: str
    is_override: bool

    @property
    def keeps_place(self) -> bool:
        return self.defers

    def allowance(self, starts: int) -> tuple[float, bool]:
        """A group mostly uses its rate up in one burst, so every start's allowance delays the next burst."""
        usual = min(self.window / 100, 1)
        return max(usual, _START_SECONDS), usual < _START_SECONDS


class RateLimiter:
    """For one transaction, which holds the gates."""

    def __init__(self, db: Session, demand: Mapping[RateRule, int]) -> None:
        self._db = db
        self._began = time.monotonic()
        asked = Counter[str]()
        for rule, starts in demand.items():
            asked[rule.gate] += starts
        # A group's is also asked about the job after the last.
        starts_of = {rule: asked[rule.gate] + isinstance(rule, GroupRateRule) for rule in demand}
        windows = sql.windows(db, [sql.Demand(rule.gate, rule.most, starts_of[rule]) for rule in demand])
        self._windows = dict(zip(demand, windows, strict=True))
        self._asked = asked
        self._granted = Counter[str]()
        self._starts: dict[tuple[str, int], sql.Start] = {}

    def wait(self, rule: RateRule, claim: Claim) -> float | None:
        window = self._windows[rule]
        if window.counted + self._granted[rule.gate] < rule.most:
            return None
        return rule.window + rule.allowance(rule.most)[0] if window.opens_in is None else window.opens_in

    def grant(self, rule: RateRule, claim: Claim, earlier: Permit | None) -> Permit:
        """A job whose `earlier` permit ran out before it began gets twice as long."""
        window = self._windows[rule]
        allowance, near_limit = rule.allowance(window.counted + self._asked[rule.gate])
        allowance = max(allowance, 2 * earlier.allowance if earlier else 0)
        if (rule.gate, claim.token) not in self._starts:
            self._granted[rule.gate] += 1
            position = window.last + self._granted[rule.gate]
            start = sql.Start(rule.gate, claim.token, position, rule.window + allowance)
            self._starts[rule.gate, claim.token] = start
        return Permit(self._began + allowance / 2, allowance, near_limit)

    def refuse(self, rule: RateRule, claim: Claim) -> None:
        """Nothing is kept for a job that waits."""

    def save(self) -> Mapping[tuple[str, int], float]:
        sql.count(self._db, list(self._starts.values()))
        return {}


class Use(Struct, frozen=True):
    """What became of a start that was counted."""

    gate: str
    token: int
    expires_at: float | None  # on the monotonic clock; None if the job never began


def use_of(rule: RateRule, permit: Permit, token: int, began: float | None) -> Use | None:
    """None where correcting the count would gain nothing."""
    if began is None:
        return Use(rule.gate, token, None)
    if not permit.near_limit:
        return None
    return Use(rule.gate, token, min(time.monotonic(), began + _START_SECONDS) + rule.window)


def correct(db: Session, uses: Iterable[Use]) -> None:
    """Give back the starts that were not made, and take the allowance off the others."""
    unused: list[tuple[str, int]] = []
    left: dict[str, dict[int, float]] = defaultdict(dict)
    now = time.monotonic()
    for use in uses:
        if use.expires_at is None:
            unused.append((use.gate, use.token))
        elif now < use.expires_at:
            left[use.gate][use.token] = use.expires_at - now
    gates.reopen(db, *(changed := {gate for gate, _ in unused}.union(left)))
    group_states.release(db, filter(gates.is_group_rate, changed))
    sql.give_back(db, unused)
    for gate, seconds in left.items():
        sql.shorten(db, gate, seconds)


class RateLimited(Gated):
    """Limit how often jobs start, across all workers.

    Args:
        max: The most starts in any `window`.
        window: The length of the sliding window, in seconds or as a `timedelta`.
        key: Jobs with the same key and window share the limit. The default is the job's name.
        per: With `"group"`, each concurrency group has a count of its own, which its jobs share.
        when_blocked: What happens to a job that may not start: `"defer"` makes it wait, `"skip"` completes it
            without running it, and `"fail"` fails the attempt with `RateLimitExceeded`.
    """

    reason = Reason.RATE

    def __init__(
        self,
        max: int,
        window: Seconds,
        key: Key | None = None,
        *,
        per: Literal["group"] | None = None,
        when_blocked: WhenBlocked = "defer",
    ) -> None:
        super().__init__(key, when_blocked)
        self.max = checks.whole("max of RateLimited", max, 2**31)
        self.window = checks.seconds("window of RateLimited", window, positive=True)
        if per not in (None, "group"):
            raise UsageError(f'per of RateLimited must be "group" or left out, not {reprlib.repr(per)}')
        if per and key is not None:
            raise UsageError('key and per="group" both say which jobs share a rate; give one of them')
        self.per = per

    @property
    def pace(self) -> Pace | None:
        holds_all = self.key is None and not self.per and self.when_blocked != "skip"
        return Pace(self.max, self.window) if holds_all else None

    def rule(self, handler: str) -> RateRule:
        # One key may have several windows, such as a second and a day.
        gate = gates.for_key(Reason.RATE, f"{self.window}:{self._key_for(handler)}")
        pace = self.pace
        return RateRule(gate, handler, pace is not None, self._defers, pace, self.max, self.window)

    def rule_in(self, handler: str, group: str | None, overriding_rate: Pace | None) -> RateRule | None:
        """The jobs that have no group share their handler's count."""
        if not (self.per and group):
            return self.rule(handler)
        return None if overriding_rate else self._group_rule(handler, group, is_override=False)

    def _group_rule(self, handler: str, group: str, *, is_override: bool) -> GroupRateRule:
        gate = gates.for_group_rate(group, self.window)
        return GroupRateRule(
            gate, handler, False, self._defers, None, self.max, self.window, group, is_override
        )

    def _error(self, key: str) -> RateLimitExceeded:
        if self.per and (group := context.attempt().claim.group):
            key = f"the group {group}"
        return RateLimitExceeded(f"{key} is at its limit of {self.max} starts in {self.window:g} s")


class RateOverride(RateLimited):
    """The rate that `app.limits` has set for a job's group. It is the outermost middleware of that job."""

    def __init__(self, rate: Pace, declared: Iterable[object]) -> None:
        """A refused job fares as it would under the rate for its group among the `declared` middleware."""
        rates = per_group(declared)
        when_blocked: WhenBlocked = rates[0].when_blocked if rates else "defer"
        super().__init__(rate.capacity, rate.window or 0, per="group", when_blocked=when_blocked)

    def rule_in(self, handler: str, group: str | None, overriding_rate: Pace | None) -> RateRule:
        return self._group_rule(handler, group or "", is_override=True)


def per_group(layers: Iterable[object]) -> list[RateLimited]:
    return [layer for layer in layers if isinstance(layer, RateLimited) and layer.per]
