"""The one verdict on health: what needs attention, from what was read. A cause is a line, with its cure."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from queuety.admin.overview import FAILED_RUNS_COUNTED, LONG_WAIT_SECONDS, Overview, QueueStatus
from queuety.features import ordering
from queuety.features.summaries.sql.minute_sums import Sums
from queuety.features.summaries.trends import LATEST_MINUTES, RECENT_MINUTES, Trend
from queuety.models import Reason, fold
from queuety.scaling.sql.counts import COUNTED
from queuety.wording import count, some_of, span

_FEWEST_FAILURES = 5
_FEWEST_TIMED = 5


class Cause(StrEnum):
    """The gravest first."""

    NO_WRITES = "no_writes"
    POOL = "pool"
    NOT_READY = "not_ready"
    UNSERVED = "unserved"
    NOT_STARTING = "not_starting"
    UNKNOWN_HANDLER = "unknown_handler"
    FAILING = "failing"
    ORDER_KEY = "order_key"
    SCHEDULE = "schedule"
    TRANSACTION = "transaction"
    SHARED_WITH_PHP = "shared_with_php"
    BAD_PRIORITY = "bad_priority"
    # From here on they are warnings: work goes on, or waits because somebody has said so.
    UNCHECKED = "unchecked"
    ABANDONED = "abandoned"
    STRANDED = "stranded"
    PAUSED = "paused"
    SLOW = "slow"
    SHORT_OF_CPU = "short_of_cpu"
    LONG_WAIT = "long_wait"
    EXPIRED = "expired"
    BURIED = "buried"
    FAILED_RUNS = "failed_runs"
    SERVER = "server"

    @property
    def rank(self) -> int:
        return list(Cause).index(self)

    @property
    def severity(self) -> str:
        return "problem" if self.rank < Cause.UNCHECKED.rank else "warning"


@dataclass(frozen=True, slots=True)
class Concern:
    cause: Cause
    text: str
    page: str | None = None  # of the dashboard, where there is more to see
    query: Mapping[str, str] = field(default_factory=dict)
    queues: tuple[str, ...] = ()  # those in which it keeps jobs from starting

    @property
    def handler(self) -> str | None:
        return self.query.get("handler")


def verdict(seen: Overview) -> list[Concern]:
    """The gravest first. With none, all is well."""
    found = [*_of_workers(seen), *_of_pools(seen), *_of_handlers(seen), *_of_the_rest(seen)]
    found += _of_queues(seen, _explained(found))
    explained = _explained(found)
    waiting = [each for each in seen.queues if fold(each.queue) not in explained]
    return sorted([*found, *_long_waits(seen, waiting)], key=lambda concern: concern.cause.rank)


def _explained(concerns: Iterable[Concern]) -> set[str]:
    return {fold(queue) for concern in concerns for queue in concern.queues}


def _of_workers(seen: Overview) -> Iterator[Concern]:
    for problem in seen.problems:
        if problem.workers:
            first, *others = problem.workers
            who = f"{first} and {count(len(others), 'other')} are" if others else f"{first} is"
            text = f"Worker {who} not ready: {problem.cause}"
            yield Concern(Cause.NOT_READY, text, "workers", queues=problem.queues)
        else:
            every = tuple(each.queue for each in seen.queues)
            yield Concern(Cause.NO_WRITES, f"No worker can run: {problem.cause}", queues=every)


def _of_pools(seen: Overview) -> Iterator[Concern]:
    for name, report in seen.pools.items():
        if report.problem:
            served = set(map(fold, report.queues))
            idle = tuple(each.queue for each in seen.queues if fold(each.queue) in served and not each.taking)
            namespace, _, pool = name.partition("/")
            cure = f"`kubectl -n {namespace} describe qp {pool}` has more"
            yield Concern(Cause.POOL, f"The pool {name}: {report.problem} {cure}", "workers", queues=idle)


def _of_handlers(seen: Overview) -> Iterator[Concern]:
    throttled = {fold(each.handler): each for each in seen.closures if each.reason is Reason.THROTTLE}
    for trend in sorted(seen.trends, key=lambda trend: -trend.recent.failures):
        name, recent, rest = trend.handler, trend.recent, throttled.pop(fold(trend.handler), None)
        if (failing := _failing(trend)) or rest:
            sums, when = failing or (recent, f"in {RECENT_MINUTES} minutes")
            is_known = trend.earlier.attempts and recent.attempts
            text = f"{name} is failing: {sums.failures} of {count(sums.attempts, 'attempt')} {when}"
            text += f", against {trend.earlier.share_failed:.0%} before" if is_known else ""
            text += f". It is throttled for another {span(rest.seconds_left)}" if rest else ""
            cure = f"`queuety log --handler={shlex.quote(name)}` shows why"
            yield Concern(Cause.FAILING, f"{text}; {cure}", "errors", {"handler": name})
        elif slow := next((each for each in (trend.latest, recent) if _is_slower(each, trend.earlier)), None):
            now, before_ms = (f"{each.mean_run_ms:,.0f} ms" for each in (slow, trend.earlier))
            yield Concern(
                Cause.SLOW, f"{name} takes {now}, against {before_ms} in the hour before", "handlers"
            )
    for rest in throttled.values():
        left = span(rest.seconds_left)
        text = f"{rest.handler} has raised too many errors, and is throttled for another {left}"
        yield Concern(Cause.FAILING, text, "errors", {"handler": rest.handler})


def _failing(trend: Trend) -> tuple[Sums, str] | None:
    """The period in which it fails far more than it did, or most of the time however long that has been so.

    Without the latest minutes apart, a busy handler's successes would long hide that it has begun to fail.
    """
    usual, recent, last = trend.earlier.share_failed, trend.recent, trend.last
    too_many = min(0.5, max(3 * usual, usual + 0.1)) if trend.earlier.attempts else 0.25
    for sums, minutes in (recent, RECENT_MINUTES), (trend.latest, LATEST_MINUTES):
        is_frequent = sums.failures >= _FEWEST_FAILURES and sums.share_failed >= too_many
        if is_frequent or (sums is recent and sums.failures >= _FEWEST_FAILURES - 2 and not sums.completed):
            return sums, f"in {minutes} minutes"
    backs_off = not recent.attempts and last.failed >= max(_FEWEST_FAILURES, 0.9 * last.attempts)
    return (last, "when it last ran") if backs_off else None


def _is_slower(now: Sums, before: Sums) -> bool:
    is_known = min(now.runs, before.runs) >= _FEWEST_TIMED
    return is_known and now.mean_run_ms >= max(5 * before.mean_run_ms, before.mean_run_ms + 1000)


def _of_the_rest(seen: Overview) -> Iterator[Concern]:
    yield from (Concern(Cause.SCHEDULE, text, "schedules") for text in seen.schedule_problems)
    yield from (Concern(Cause.TRANSACTION, text) for text in seen.transaction_waits)
    yield from (Concern(Cause.SERVER, text) for text in seen.server_warnings)
    yield from (Concern(Cause.UNCHECKED, text) for text in seen.unchecked)
    if failed := seen.failed_runs:
        runs = _at_least(failed, "failed workflow run", failed >= FAILED_RUNS_COUNTED)
        text = f"{runs}, to retry or cancel; `queuety workflow list --status=failed` shows why"
        yield Concern(Cause.FAILED_RUNS, text, "workflows", {"status": "failed"})
    if old := seen.old_transaction:
        yield Concern(
            Cause.SERVER,
            f"Connection {old.connection_id} ({old.user}@{old.host}) has had a transaction open for"
            f" {span(old.seconds)}, so the server keeps old rows and claims slow down; commit it, end it"
            f" with the SQL `KILL {old.connection_id}`, or take backups from a replica",
        )
    shown = {fold(each.queue) for each in seen.queues}
    for pause in (each for each in seen.closures if each.reason is Reason.PAUSED):
        if pause.queue is None or fold(pause.queue) in shown:
            cure = shlex.join(
                ["queuety", "resume", *filter(None, [pause.queue]), f"--handler={pause.handler}"]
            )
            where = f"{pause.queue}: the" if pause.queue else "The"
            yield Concern(
                Cause.PAUSED, f"{where} handler {pause.handler} is paused; `{cure}` resumes it", "queues"
            )


def _of_queues(seen: Overview, explained: set[str]) -> Iterator[Concern]:
    unattended = (q for q in seen.queues if not (q.served or q.paused or fold(q.queue) in explained))
    yield from _unserved(seen, [each for each in unattended if each.has_work or seen.is_of_named_queues])
    for queue in seen.queues:
        if queue.served and fold(queue.queue) not in explained:
            yield from _of_its_workers(queue)
        yield from _of_its_jobs(queue)
    yield from _together(seen.queues, lambda queue: queue.unknown_handlers, _unknown)
    yield from _together(seen.queues, lambda queue: {"": queue.lately_expired}, _expired)
    yield from _together(seen.queues, lambda queue: {"": queue.buried - len(queue.blocking)}, _buried)


def _unserved(seen: Overview, queues: Sequence[QueueStatus]) -> Iterator[Concern]:
    suspended = {
        fold(queue): name for name, pool in seen.pools.items() if pool.suspended for queue in pool.queues
    }
    names = []
    for each in queues:
        name = each.queue
        if pool := suspended.get(fold(name)):
            text = f"{name}: its jobs wait, since the pool {pool} is suspended; set its `suspend` to false"
            yield Concern(Cause.UNSERVED, text, "workers", queues=(name,))
        elif each.pools_without_workers:
            text = f"{name}: its pool has no worker, as when they crash at their start; see its log"
            yield Concern(Cause.NOT_STARTING, text, "workers", queues=(name,))
        elif each.php_idle_seconds is not None:
            text = f"PHP Queuety served it, and has started no job for {span(each.php_idle_seconds)}"
            yield Concern(Cause.UNSERVED, f"{name}: {text}; check its workers", "queues", queues=(name,))
        else:
            names.append(name)
    if names:
        it, work = (
            "them" if names[1:] else "it",
            f"queuety --app module:app work --queue={shlex.quote(','.join(names))}",
        )
        text = (
            f"{some_of(names)}: no worker serves {it}; start `{work}`, or add {it} to a QueuetyPool's queues"
        )
        if abandoned := sum(each.abandoned for each in queues if each.queue in names):
            text += f". That also recovers {count(abandoned, 'running job')} whose worker is gone"
        yield Concern(Cause.UNSERVED, text, "queues", queues=tuple(names))


def _of_its_workers(queue: QueueStatus) -> Iterator[Concern]:
    name, is_held_up = queue.queue, queue.ready and not queue.paused
    if not queue.taking and queue.running == queue.abandoned and queue.php_idle_seconds is None:
        waited = max(queue.oldest_wait_seconds if queue.ready else 0, queue.abandoned_seconds)
        if waited > LONG_WAIT_SECONDS and not queue.paused:
            text = f"no worker has started, and a job has waited for {span(waited)}"
            yield Concern(
                Cause.NOT_STARTING, f"{name}: {text}; see its pool's log", "workers", queues=(name,)
            )
    elif is_held_up and queue.workers_short_of_cpu and queue.held_slots:
        short = f"{queue.workers_short_of_cpu} of {count(queue.workers, 'worker')} short of CPU"
        text = f"{name}: {short}, so slots stay empty; add workers or CPU"
        yield Concern(Cause.SHORT_OF_CPU, text, "workers", queues=(name,))


def _of_its_jobs(queue: QueueStatus) -> Iterator[Concern]:
    name, pending = queue.queue, {"queue": queue.queue, "status": "pending"}
    if queue.paused:
        text = f"{name} is paused, with {_at_least(queue.ready, 'job', queue.capped)} waiting"
        cure = f"`{shlex.join(['queuety', 'resume', name])}` resumes it"
        yield Concern(Cause.PAUSED, f"{text}; {cure}", "queues", queues=(name,))
    if groups := queue.paused_groups:
        which = f"{groups[0]} and {count(len(groups) - 1, 'other')} are" if groups[1:] else f"{groups[0]} is"
        text = f"{name}: the group {which} paused with jobs waiting; see `queuety limit list`"
        yield Concern(Cause.PAUSED, text, "limits")
    if queue.shared_with_php:
        yield Concern(
            Cause.SHARED_WITH_PHP,
            f"{name}: shared by PHP and Python workers, so PHP fails the jobs that it does not know and its"
            " workers can die of deadlocks; give the Python jobs a queue of their own",
        )
    if queue.abandoned and (queue.served or queue.paused):  # otherwise the cure is to start a worker
        text = f"{name}: {count(queue.abandoned, 'running job')} whose worker is gone; see `queuety recover`"
        yield Concern(Cause.ABANDONED, text, "jobs", {"queue": name, "status": "processing"})
    if queue.stranded:
        text = f"{name}: {count(queue.stranded, 'job')} waiting for one that is buried or gone"
        yield Concern(Cause.STRANDED, f"{text}; retry that one, or cancel them", "jobs", pending)
    if queue.blocking:
        first, keys = queue.blocking[0], count(len(queue.blocking), "order key")
        text = f"{name}: {keys} blocked by a buried job, such as job {first}; {ordering.cure_for(first)}"
        yield Concern(Cause.ORDER_KEY, text, "jobs", {"id": _ids(queue.blocking)})
    if queue.holding_up:
        first, keys = queue.holding_up[0], count(len(queue.holding_up), "order key")
        text = f"{name}: {keys} held by a job that has failed, with a wait of over {span(LONG_WAIT_SECONDS)}"
        cure = f"`queuety inspect {first}` shows why, and `queuety retry {first}` ends its backoff"
        yield Concern(Cause.LONG_WAIT, f"{text}; {cure}", "jobs", {"id": _ids(queue.holding_up)})
    if queue.bad_priority:
        text = f"{name}: {count(queue.bad_priority, 'job')} never claimed, for a priority outside -1 to 3"
        yield Concern(Cause.BAD_PRIORITY, f"{text}; correct the program that inserts them", "jobs", pending)


def _ids(ids: Sequence[int]) -> str:
    return ",".join(map(str, ids[:50]))


def _together(
    queues: Sequence[QueueStatus],
    counts: Callable[[QueueStatus], Mapping[str, int]],
    concern: Callable[[str, dict[str, int]], Concern],
) -> Iterator[Concern]:
    """One concern for each key of the queues' counts, with its count in each queue that has any."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for queue in queues:
        for key, number in counts(queue).items():
            if number > 0:
                found[key][queue.queue] = number
    return (concern(key, by_queue) for key, by_queue in found.items())


def _unknown(handler: str, by_queue: dict[str, int]) -> Concern:
    text = f"{count(sum(by_queue.values()), 'job')} with the unknown handler {handler}; register that name"
    query = {"handler": handler, "status": "pending"}
    return Concern(Cause.UNKNOWN_HANDLER, f"{some_of([*by_queue])}: {text}", "jobs", query, tuple(by_queue))


def _expired(_: str, by_queue: dict[str, int]) -> Concern:
    text = f"{count(sum(by_queue.values()), 'job')} expired in {RECENT_MINUTES} minutes"
    cure = "if they should have run, add workers or raise `expires`"
    return Concern(Cause.EXPIRED, f"{some_of([*by_queue])}: {text}; {cure}", "jobs", {"status": "cancelled"})


def _buried(_: str, by_queue: dict[str, int]) -> Concern:
    jobs = _at_least(sum(by_queue.values()), "buried job", max(by_queue.values()) >= COUNTED)
    text = f"{some_of([*by_queue])}: {jobs}, which no worker tries again until you retry or delete them"
    return Concern(Cause.BURIED, text, "jobs", {"status": "buried"})


def _long_waits(seen: Overview, queues: Sequence[QueueStatus]) -> Iterator[Concern]:
    """Those that no other concern explains."""
    reasons = {fold(queue): pool.reason for pool in seen.pools.values() for queue in pool.queues}
    for queue in queues:
        held = [str(reason) for reason in queue.blocked if reason not in (Reason.PAUSED, Reason.THROTTLE)]
        if queue.unpaused_wait_seconds > LONG_WAIT_SECONDS and (held or queue.ready):
            text = f"{queue.queue}: a job has been waiting for {span(queue.unpaused_wait_seconds)}"
            if held:
                text += f", with jobs held by {' and '.join(held)}; raise that limit if this is too long"
                yield Concern(Cause.LONG_WAIT, text, "limits")
            else:
                yield Concern(
                    Cause.LONG_WAIT, f"{text}. {reasons.get(fold(queue.queue)) or 'Add workers'}", "workers"
                )


def _at_least(number: int, noun: str, is_capped: bool) -> str:
    return f"{number}+ {noun}s" if is_capped and number else count(number, noun)
