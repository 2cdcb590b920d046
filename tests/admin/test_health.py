"""The verdict, as a table: what was read, and the lines that it gives."""

from dataclasses import fields, replace
from datetime import UTC, datetime

import pytest

from queuety.admin.fleet import Capacity
from queuety.admin.health import Cause, verdict
from queuety.admin.overview import Overview, Problem, QueueStatus
from queuety.db.server_status import OldTransaction
from queuety.features.summaries.sql.minute_sums import Sums
from queuety.features.summaries.trends import Trend
from queuety.models import Closure, Reason
from queuety.scaling.sql.pool_reports import PoolReport

HOURS = 3 * 3600
AT_A_LIMIT = {"blocked": {Reason.CONCURRENCY: 9}}
NO_WORKER = {"workers": 0, "taking": 0, "served": False}
AT_ZERO = {"workers": 0, "taking": 0, "served": True}
NO_IMAGE = "Pod shop-1 cannot start: ImagePullBackOff."
STOPPED = "The release has stopped: charge fails on it with KeyError."


def queue(name="mail", **changes):
    """It has a worker, and nothing to do."""
    idle = {each.name: 0 for each in fields(QueueStatus)} | {
        "blocked": {},
        "unknown_handlers": {},
        "blocking": [],
    }
    idle |= {"queue": name, "workers": 1, "taking": 1, "served": True, "php_idle_seconds": None}
    waits = {"unpaused_wait_seconds": changes.get("oldest_wait_seconds", 0)}
    return QueueStatus(**idle | waits | changes)


def seen(*queues, **changes):
    nothing = Overview(datetime.now(UTC), [], Capacity.of([]), [], None, [], [], [], {}, [], [])
    return replace(nothing, queues=list(queues) or [queue()], **changes)


def pool(**changes):
    return {"shop/web": PoolReport(("Mail",), 0, **changes)}


def ran(completed, failed=0, ms=50):
    return Sums(completed, failed, runs=completed, run_ms=completed * ms)


def trend(now, earlier=None, *, between=None):
    return [Trend("charge", now, now + (between or Sums()), earlier or Sums(), earlier or Sums())]


WELL = {
    "idle": seen(),
    "busy": seen(queue(ready=5000, running=1, oldest_wait_seconds=60)),
    "at a limit for a moment": seen(queue(running=1, oldest_wait_seconds=60, **AT_A_LIMIT)),
    "no worker and no work": seen(queue(delayed=3, **NO_WORKER)),
    "a pool is waking": seen(queue(ready=1, oldest_wait_seconds=20, **AT_ZERO), pools=pool()),
    "a suspended pool with no work": seen(queue(**NO_WORKER), pools=pool(suspended=True)),
    "a release under way": seen(pools=pool(release="1 of 3 pods run the new release.")),
    "a failure or two": seen(trends=trend(ran(0, 2))),
    "as many failures as ever": seen(trends=trend(ran(900, 100), ran(3700, 300))),
    "a flaky handler, as ever": seen(trends=trend(ran(70, 30), ran(280, 120))),
    "ten times as slow, and still quick": seen(trends=trend(ran(50, ms=100), ran(50, ms=10))),
    "one slow job": seen(trends=trend(ran(1, ms=8000), ran(50))),
    "failures that were retried with success": seen(trends=trend(Sums(), ran(50, 150))),
    "a full rate limit": seen(closures=[Closure("charge", Reason.RATE, 30)]),
}

UNWELL = {
    "no worker, and at a limit too": (
        seen(queue(oldest_wait_seconds=HOURS, **AT_A_LIMIT | NO_WORKER)),
        Cause.UNSERVED,
        "mail: no worker serves it; start `queuety --app module:app work --queue=mail`",
    ),
    "its only workers drain": (
        seen(queue(ready=1, running=1, taking=0, served=False)),
        Cause.UNSERVED,
        "no worker serves it",
    ),
    "many queues with no worker": (
        seen(*(queue(f"q{n}", ready=1, **NO_WORKER) for n in range(14))),
        Cause.UNSERVED,
        "q0, q1, q2 and 11 others: no worker serves them",
    ),
    "a suspended pool with work": (
        seen(queue(ready=1, **NO_WORKER), pools=pool(suspended=True)),
        Cause.UNSERVED,
        "the pool shop/web is suspended",
    ),
    "a pool that cannot pull its image": (seen(pools=pool(problem=NO_IMAGE)), Cause.POOL, "ImagePullBackOff"),
    "the same at zero pods": (
        seen(queue(ready=1, oldest_wait_seconds=HOURS, **NO_WORKER), pools=pool(problem=NO_IMAGE)),
        Cause.POOL,
        "ImagePullBackOff. `kubectl -n shop describe qp web`",
    ),
    "a stopped release": (seen(pools=pool(problem=STOPPED)), Cause.POOL, STOPPED),
    "a pool that starts nothing": (
        seen(queue(ready=1, oldest_wait_seconds=HOURS, **AT_ZERO)),
        Cause.NOT_STARTING,
        "no worker has started, and a job has waited for 3h",
    ),
    "its workers crash at their start": (
        seen(queue(ready=5, pools_without_workers=1, **NO_WORKER)),
        Cause.NOT_STARTING,
        "crash at their start",
    ),
    "jobs expire for lack of a worker": (seen(queue(expired=20, **NO_WORKER)), Cause.UNSERVED, "no worker"),
    "a queue that was asked about has no worker": (
        seen(queue(**NO_WORKER), is_of_named_queues=True),
        Cause.UNSERVED,
        "no worker",
    ),
    "all have failed, and back off for long": (
        seen(trends=trend(Sums(), ran(0, 200))),
        Cause.FAILING,
        "when it last ran",
    ),
    "a backlog beside a paused handler's": (
        seen(queue(ready=9, running=1, blocked={Reason.PAUSED: 1}, oldest_wait_seconds=HOURS)),
        Cause.LONG_WAIT,
        "3h",
    ),
    "a missing key": (
        seen(problems=[Problem("it has no encryption key k2", ["w1", "w2", "w3"])]),
        Cause.NOT_READY,
        "Worker w1 and 2 others are not ready: it has no encryption key k2",
    ),
    "a server that takes no writes": (
        seen(
            queue(ready=1, oldest_wait_seconds=HOURS, **NO_WORKER), problems=[Problem("it is read-only", [])]
        ),
        Cause.NO_WRITES,
        "No worker can run: it is read-only",
    ),
    "every attempt fails": (seen(trends=trend(ran(0, 200))), Cause.FAILING, "200 of 200 attempts"),
    "the same for hours": (
        seen(trends=trend(ran(0, 200), ran(0, 800))),
        Cause.FAILING,
        "against 100% before",
    ),
    "a rare job, every time": (seen(trends=trend(ran(0, 3))), Cause.FAILING, "3 of 3 attempts"),
    "a busy handler has just begun to fail": (
        seen(trends=trend(ran(100, 40), ran(40_000), between=ran(9000))),
        Cause.FAILING,
        "40 of 140 attempts in 2 minutes",
    ),
    "throttled": (
        seen(closures=[Closure("Charge", Reason.THROTTLE, 600)], trends=trend(ran(90, 10))),
        Cause.FAILING,
        "throttled for another 10m",
    ),
    "throttled for long": (
        seen(closures=[Closure("charge", Reason.THROTTLE, HOURS)]),
        Cause.FAILING,
        "another 3h",
    ),
    "from 50 ms to 8 s": (
        seen(trends=trend(ran(10, ms=8000), ran(500), between=ran(400))),
        Cause.SLOW,
        "charge takes 8,000 ms, against 50 ms",
    ),
    "one paused handler among 14 queues": (
        seen(
            *(
                queue(f"q{n}", blocked={Reason.PAUSED: 1}, oldest_wait_seconds=HOURS, unpaused_wait_seconds=0)
                for n in range(14)
            ),
            closures=[Closure("charge", Reason.PAUSED, 1e9)],
        ),
        Cause.PAUSED,
        "The handler charge is paused; `queuety resume --handler=charge`",
    ),
    "a paused queue with no worker": (
        seen(queue(paused=True, ready=4, oldest_wait_seconds=HOURS, **NO_WORKER)),
        Cause.PAUSED,
        "mail is paused, with 4 jobs waiting",
    ),
    "an unknown handler in two queues": (
        seen(*(queue(name, unknown_handlers={"old": 2}) for name in "ab")),
        Cause.UNKNOWN_HANDLER,
        "a, b: 4 jobs with the unknown handler old",
    ),
    "a login with too few grants": (seen(unchecked=["SELECT is denied"]), Cause.UNCHECKED, "denied"),
    "a held order key": (seen(queue(buried=1, blocking=[7])), Cause.ORDER_KEY, "such as job 7"),
    "an order key behind a backoff": (seen(queue(holding_up=[7])), Cause.LONG_WAIT, "`queuety retry 7`"),
    "a killed pool's job": (seen(queue(running=1, abandoned=1, **NO_WORKER)), Cause.UNSERVED, "no worker"),
    "jobs have expired": (seen(queue(lately_expired=20)), Cause.EXPIRED, "mail: 20 jobs expired"),
    "runs have timed out": (seen(failed_runs=6), Cause.FAILED_RUNS, "6 failed workflow runs"),
    "buried jobs": (seen(queue("a", buried=1), queue("b", buried=2)), Cause.BURIED, "a, b: 3 buried jobs"),
    "at a limit for hours": (
        seen(queue(running=1, oldest_wait_seconds=HOURS - 60, **AT_A_LIMIT)),
        Cause.LONG_WAIT,
        "waiting for 2h59m, with jobs held by concurrency",
    ),
    "a pool at its ceiling for hours": (
        seen(
            queue(ready=9, running=1, oldest_wait_seconds=HOURS), pools=pool(reason="It is at maxReplicas.")
        ),
        Cause.LONG_WAIT,
        "It is at maxReplicas.",
    ),
    "a schedule that will not run": (
        seen(schedule_problems=["r: no such job"]),
        Cause.SCHEDULE,
        "no such job",
    ),
    "a job waits for a transaction": (seen(transaction_waits=["job 1 waits"]), Cause.TRANSACTION, "job 1"),
    "an old transaction": (
        seen(old_transaction=OldTransaction(connection_id=8, user="u", host="h", seconds=HOURS)),
        Cause.SERVER,
        "`KILL 8`",
    ),
}


@pytest.mark.parametrize("case", WELL)
def test_all_is_well(case):
    assert verdict(WELL[case]) == []


@pytest.mark.parametrize("case", UNWELL)
def test_one_cause_is_one_line(case):
    overview, cause, words = UNWELL[case]
    (concern,) = verdict(overview)
    assert (concern.cause, words in concern.text) == (cause, True), concern.text


def test_a_job_whose_worker_is_gone_does_not_hide_that_no_other_starts():
    stuck = queue(ready=5, running=1, abandoned=1, oldest_wait_seconds=HOURS, **AT_ZERO)
    assert [each.cause for each in verdict(seen(stuck))] == ["not_starting", "abandoned"]


@pytest.mark.parametrize(("seconds", "causes"), [(20, ["abandoned"]), (HOURS, ["not_starting", "abandoned"])])
def test_a_job_whose_worker_is_gone_is_a_problem_if_no_pool_comes_for_it(seconds, causes):
    stuck = queue(running=1, abandoned=1, abandoned_seconds=seconds, **AT_ZERO)
    assert [each.cause for each in verdict(seen(stuck))] == causes


def test_the_gravest_comes_first_and_only_what_stops_work_is_a_problem():
    queues = queue("a", buried=1), queue("b", paused=True), queue("c", ready=1, **NO_WORKER)
    found = verdict(seen(*queues, trends=trend(ran(0, 9)), pools=pool(problem=NO_IMAGE)))
    assert [(each.cause, each.cause.severity) for each in found] == [
        ("pool", "problem"),
        ("unserved", "problem"),
        ("failing", "problem"),
        ("paused", "warning"),
        ("buried", "warning"),
    ]
