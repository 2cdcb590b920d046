"""How long one tenant's blocked jobs delay another tenant's, with a rate limit for each."""

import time

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread
from benchmarks.harness.rows import Rows

_BLOCKED = 100


def measure(lab: Lab) -> Findings:
    delay = Spread.of(_delay(lab) for _ in range(lab.options.rounds))
    what = f"A tenant's job behind {_BLOCKED} blocked jobs of another"
    return Findings(
        what,
        ("Workers", "Seconds to start"),
        [("1", f"{delay:.2f}")],
        [Target(f"{what}, at worst", delay.high, Bound.UNDER, 2, "{:.2f} s")],
    )


def _delay(lab: Lab) -> float:
    with lab.site() as site, site.pool(1) as pool:
        pool.await_start(site.add(_jobs_of("busy")).start)  # uses up that tenant's limit
        sent = time.monotonic()
        site.add(_jobs_of("busy"), _BLOCKED)
        started = pool.await_start(site.add(_jobs_of("quiet")).start)
        if len(site.journal) > 2:
            raise BrokenRun("a job ran that its tenant's limit should have blocked")
    return started - sent


def _jobs_of(tenant: str) -> Rows:
    return Rows("'hourly_for_tenant'", payload=f"JSON_OBJECT('number', seq, 'tenant', '{tenant}')")
