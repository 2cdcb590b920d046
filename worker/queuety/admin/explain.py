"""One sentence on where a job stands: for one that waits, why, and what would start it."""

import shlex
from contextlib import suppress

from queuety.admin.fleet import Capacity, Fleet
from queuety.db.server_errors import Denied, Withheld
from queuety.db.session import Session, utc_now
from queuety.features import dependencies, encryption, expiry, ordering
from queuety.features.durable import timeline
from queuety.features.encryption.keyring import Keyring
from queuety.features.steps.earlier import awaited_transaction
from queuety.features.unique import debounce
from queuety.features.unique.retrying import UniqueRetry
from queuety.jobs import actions
from queuety.jobs.sql import lanes, outbox, stopping
from queuety.jobs.sql.rows import JobRow, hold
from queuety.limits import decisions, locks
from queuety.limits.decisions import Shared
from queuety.limits.group_state import PLAIN
from queuety.limits.sql import gates, group_states, overrides, pauses, usage
from queuety.models import UNFINISHED, Budgets, Closure, Handler, JobStatus, Limits, Priority, Reason, fold
from queuety.php import sql as php_sql
from queuety.scaling.sql import problems
from queuety.wording import count, span

_AHEAD_COUNTED = 1000


def explain(db: Session, job: JobRow, fleet: Fleet, keyring: Keyring) -> str:
    if job.status == JobStatus.COMPLETED:
        return "It has completed."
    if job.status == JobStatus.CANCELLED:
        expired = f"expired before {'its next attempt' if job.attempts else 'it started'}"
        fate = "was superseded" if job.is_superseded else expired if job.error else "was cancelled"
        return f"It {fate}; {_cure(db, job, keyring, 'runs it anyway')}.{_afterwards(db, job)}"
    if job.phps_own:
        return "It is a workflow step or internal job of PHP Queuety, which alone runs it."
    is_running = any(worker.identity.name == job.worker for worker in fleet.living)
    is_held_up = not is_running or outbox.kinds_for(db, [outbox.Kind.RESULT], job.id)
    if job.status in UNFINISHED and is_held_up and (wait := awaited_transaction(db, job.id)):
        return f"It {wait}."
    if job.has_committed and job.status in UNFINISHED:
        return "Its transaction has committed, so it never runs again; a worker is about to complete it."
    if job.status == JobStatus.PROCESSING:
        return _running(job, fleet)
    if job.status != JobStatus.PENDING:
        buried = f"It is buried; {_cure(db, job, keyring, 'runs it again')}.{_afterwards(db, job)}"
        return f"{buried} {blocks}" if (blocks := ordering.explain_burial(db, job)) else buried
    if waiting := timeline.explain(db, job):
        return waiting
    if too_late := expiry.explain(db, job):
        return _held_back(db, job) or too_late
    why = (
        _lacks_key(db, job, fleet)
        or _not_ready(db, job)
        or (_stopping(db, job) and "It waits for its earlier run to stop.")
        or _held_back(db, job)
        or _held_by_group(db, job, fleet)
        or _unserved(db, job, fleet)
        or _limited(db, job, fleet)
        or _in_line(db, job, fleet)
    )
    if job.has_checkpoints:
        return f"{why} It resumes from what it has saved."
    left = expiry.seconds_left(db, job)
    return why if left is None else f"{why} It expires in {span(left)}."


def _running(job: JobRow, fleet: Fleet) -> str:
    if job.worker is None:
        return (
            "Another program runs it; it is recovered after QUEUETY_STALE_TIMEOUT of silence,"
            " by PHP if no Python app knows its handler."
        )
    if any(worker.identity.name == job.worker for worker in fleet.living):
        return f"It is running on worker {job.worker}."
    return f"Its worker {job.worker} is gone; another worker will recover it, or run `queuety recover`."


def _afterwards(db: Session, job: JobRow) -> str:
    return _stopping(db, job) + timeline.explain_undoing(db, job)


def _stopping(db: Session, job: JobRow) -> str:
    with suppress(Denied):  # this login may only read jobs
        if stopping.among(db, [job.id]):
            return " It has yet to stop, and keeps its limits, locks and order key until then."
    return ""


def _cure(db: Session, job: JobRow, keyring: Keyring, effect: str) -> str:
    if obstacle := actions.retry_obstacles(db, [job], UniqueRetry(keyring)).get(job.id):
        return f"it {obstacle}"
    return f"`queuety retry {job.id}` {effect}"


def _lacks_key(db: Session, job: JobRow, fleet: Fleet) -> str | None:
    if not job.is_encrypted or job.parked:
        return None
    return encryption.explain(_handler(job, fleet).name, problems.published(db))


def _not_ready(db: Session, job: JobRow) -> str | None:
    if not min(Priority) <= job.priority <= max(Priority):
        return f"Its priority {job.priority} is outside -1 to 3, so no worker claims it."
    if why := dependencies.explain(db, job) or ordering.explain(db, job):
        return why
    if (left := (job.available_at - utc_now(db)).total_seconds()) <= 0:
        return None
    if why := locks.explain(db, job) or debounce.explain(job, left):
        return why
    cause = (
        f"Attempt {job.attempts} failed, and it runs again"
        if job.error
        else "It is delayed or deferred, and runs"
    )
    return f"{cause} in {span(left)}; `queuety retry {job.id}` runs it now."


def _held_back(db: Session, job: JobRow) -> str | None:
    with suppress(Denied, Withheld):  # this login may only read
        if not any(hold(db, [job.id], skip_locked=True) for _ in range(3)):  # a claim holds it for a moment
            return "An open transaction holds it back, as one does that has dispatched a duplicate of it."
    return None


def _unserved(db: Session, job: JobRow, fleet: Fleet) -> str | None:
    queue = shlex.quote(job.queue)
    closures = gates.closures(db)
    if fold(job.queue) in closures.paused_queues:
        return f"Its queue is paused; `queuety resume {queue}` lets it run."
    catalog = fleet.catalog(job.queue)
    name = _handler(job, fleet).name
    if closure := closures.of(job.queue, job.concurrency_group, name, job.handler):
        return _closed(closure)
    if not fleet.serves(job.queue):
        if (idle := php_sql.last_starts(db, [job.handler]).get(fold(job.queue))) is not None:
            return f"It waits for a worker of PHP Queuety, which last started a job there {span(idle)} ago."
        return f"No worker serves its queue; start `queuety --app module:app work --queue={queue}`."
    if catalog and fold(job.handler) not in catalog.handlers:
        return f"No worker of its queue knows the handler {job.handler}; register that name, or an alias."
    return None


def _closed(closure: Closure) -> str:
    if closure.reason is Reason.PAUSED:
        words = ["queuety", "resume", *filter(None, [closure.queue]), f"--handler={closure.handler}"]
        return f"Its handler is paused; `{shlex.join(words)}` lets it run."
    if closure.reason is Reason.LOCK:
        return "Another job holds its handler's lock."
    cause = {
        Reason.RATE: "Its handler is at its rate limit",
        Reason.THROTTLE: "Its handler has raised too many exceptions, and is throttled",
        Reason.RECEIVER: "Its webhook's receiver is failing or slow, so deliveries are held",
    }.get(closure.reason, f"Its handler is held by {closure.reason}")
    return f"{cause} for another {span(closure.seconds_left)}."


def _limited(db: Session, job: JobRow, fleet: Fleet) -> str | None:
    own = Limits(job.concurrency_group, job.concurrency_limit, job.cost_units)
    handler = _handler(job, fleet)
    limits = own.completed_by(handler.limits, checked=job.checked)
    state = group_states.of_lane(db, job.handler, limits.group) if limits.group else PLAIN
    limits = state.applied_to(limits)
    budgets = catalog.budgets if (catalog := fleet.catalog(job.queue)) else Budgets()
    of_group, of_queue = budgets.of_group(limits.group), budgets.of_queue(job.queue)
    in_use = usage.of_group(db, job.queue, limits.group)
    too_dear = f"Its cost of {limits.cost} would pass the budget of its"
    match decisions.exhausted(limits, in_use, of_group, of_queue):
        case Shared.GROUP_LIMIT:
            whose = _override(db, limits.group or "") if state.concurrency else ""
            most = count(limits.limit or 0, "running job")
            return f"Its group {limits.group} is at its limit of {most}{whose}."
        case Shared.GROUP_BUDGET:
            return f"{too_dear} group {limits.group}: {in_use.group_cost} of {of_group} is in use."
        case Shared.QUEUE_BUDGET:
            return f"{too_dear} queue: {in_use.queue_cost} of {of_queue} is in use."
    return None


def _held_by_group(db: Session, job: JobRow, fleet: Fleet) -> str | None:
    handler = _handler(job, fleet)
    if not (group := job.concurrency_group or handler.limits.group):
        return None
    state = group_states.of_lane(db, job.handler, group)
    if not (closure := state.closure(job.handler, handler.group_rates)):
        return None
    if closure.reason is Reason.PAUSED:
        cure = shlex.join(
            ["queuety", "limit", "clear", "--only=concurrency", *["--"] * (group[0] == "-"), group]
        )
        return f"Its group {group} is paused{_override(db, group)}; `{cure}` lets it run."
    whose = _override(db, group) if state.rate else ""
    return f"Its group {group} is at its rate limit for another {span(closure.seconds_left)}{whose}."


def _override(db: Session, group: str) -> str:
    found = overrides.get(db, group)
    return f" (an override, {found.origin})" if found else ""


def _in_line(db: Session, job: JobRow, fleet: Fleet) -> str:
    serving = [worker for worker in fleet.serving(job.queue) if not (worker.retiring or worker.load.draining)]
    if not serving:
        return "It is ready, and its pool has no worker that takes jobs; see `kubectl get queuetypools`."
    if (most := job.max_neighbours) is not None and any(w.load.busy for w in serving):
        others = f"at most {count(most, 'other suspect')}" if most else "no other suspect"
        return (
            "It was running with other jobs when its worker crashed or was lost. To find the one that caused"
            f" that, it waits for a worker that runs only such suspects, in a pool that runs {others}."
        )
    if any(worker.wants_protection and not worker.protected and not worker.load.busy for worker in serving):
        return "It is ready. A long job starts once the operator has protected its pod, within 5 s."
    if any(worker.load.short_of_memory for worker in serving):
        return "It is ready, and its workers are waiting for memory to come free."
    if _handler(job, fleet).fair:
        place = "with its handler's groups taking turns"
    else:
        ahead = [head.id for head in lanes.heads(job.queue, lanes.first(db, job.queue, _AHEAD_COUNTED).get())]
        number = count(ahead.index(job.id), "job") if job.id in ahead else f"{_AHEAD_COUNTED:,} jobs or more"
        place = f"with {number} ahead of it"
    sentence = f"It is ready, {place} and {_in_use(Capacity.of(serving))}"
    orders = [list(map(fold, worker.identity.queues)) for worker in serving]
    earlier = set.intersection(*(set(order[: order.index(fold(job.queue))]) for order in orders))
    starving = sorted(queue for queue in earlier - pauses.paused(db) if lanes.first(db, queue, 1).get())
    return f"{sentence}; they empty {', '.join(starving)} first." if starving else f"{sentence}."


def _in_use(capacity: Capacity) -> str:
    if capacity.slots == capacity.workers:
        return f"{capacity.busy_workers} of {count(capacity.workers, 'worker')} busy"
    if capacity.busy_slots >= capacity.slots:
        return f"all {capacity.slots} slots of its workers busy"
    busy = f"{capacity.busy_slots} of {capacity.slots} slots busy"
    if capacity.lacks_cpu:
        return f"{busy}; its workers are short of CPU and take no more, so add workers or CPU"
    return busy


def _handler(job: JobRow, fleet: Fleet) -> Handler:
    catalog = fleet.catalog(job.queue)
    return (catalog and catalog.handlers.get(fold(job.handler))) or Handler(job.handler)
