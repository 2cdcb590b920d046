"""Turns what one pass saw and decided into the pool's status and Events. Pure."""

from dataclasses import dataclass
from datetime import datetime

from queuety import wording
from queuety_operator.cluster import Event, timestamp
from queuety_operator.objects import Deployment, Pod
from queuety_operator.readings import Cause, Fault, Reading
from queuety_operator.sizing import Size
from queuety_operator.spec import Json, Pool

_LONGEST_MESSAGE = 1000
# These change with every job, and are written less often than the rest.
_FIGURES = ("backlog", "running", "reason")
# Every new or waking pool passes through these.
_ORDINARY = ("Starting", Cause.TABLES)


@dataclass(frozen=True)
class Problem:
    reason: str
    message: str


@dataclass(frozen=True)
class Report:
    """The outcome of one pass."""

    pool: Pool
    size: Size
    deployment: Deployment | None = None
    pods: tuple[Pod, ...] = ()
    reading: Reading | None = None
    fault: Fault | None = None
    problem: Problem | None = None  # with the Deployment
    waiting: str | None = None


def status(report: Report, previous: Json, now: datetime) -> Json:
    """A field that is None is to be removed."""
    deployment, size, fault = report.deployment, report.size, report.fault
    database = Problem(fault.cause, fault.message) if fault else None
    conditions = (
        ("Ready", _unready(report, database), Problem("Ready", "The pool follows its queues.")),
        ("DatabaseReachable", database, Problem("Connected", "The database can be read.")),
    )
    return {
        "replicas": deployment.pods if deployment else 0,
        "readyReplicas": deployment.ready if deployment else 0,
        "desiredReplicas": size.pods,
        "backlog": sum(lane.ready for lane in report.reading.backlog.lanes) if report.reading else None,
        "running": size.demand.running if size.demand else None,
        "reason": _reason(report),
        "observedGeneration": report.pool.generation,
        "conditions": [
            _condition(kind, problem or fine, not problem, report.pool, previous, now)
            for kind, problem, fine in conditions
        ],
    }


def stalled(pool: Pool, problem: Problem, previous: Json, now: datetime) -> Json:
    """After passes that did not finish. All but the cause stays as it was last seen."""
    others = [old for old in previous.get("conditions", ()) if old["type"] != "Ready"]
    return previous | {
        "reason": "The operator cannot follow this pool; its Ready condition says why.",
        "observedGeneration": pool.generation,
        "conditions": [_condition("Ready", problem, False, pool, previous, now), *others],
    }


def differs(new: Json, old: Json, *, in_figures: bool) -> bool:
    return any(value != old.get(key) for key, value in new.items() if in_figures or key not in _FIGURES)


def warnings(new: Json, old: Json) -> list[Event]:
    """One for each new cause of a false condition."""
    known = {condition["reason"] for condition in old.get("conditions", ())}
    causes = {c["reason"]: c["message"] for c in new["conditions"] if c["status"] == "False"}
    return [
        Event(reason, message, warning=True)
        for reason, message in causes.items()
        if reason not in known and reason not in _ORDINARY
    ]


def resized(before: int, after: int, size: Size) -> Event:
    reason = "ScaledOut" if after > before else "ScaledIn"
    return Event(reason, f"From {before} to {wording.count(after, 'pod')}. {size.reason}")


def short_drain(pool: Pool, reading: Reading | None) -> Event | None:
    if not (reading and reading.catalog and reading.published):
        return None
    limit, drain = reading.catalog.longest_time_limit, pool.spec.drain_seconds
    if limit is not None and limit <= drain:
        return None
    length = "with no time limit" if limit is None else f"for {limit:g} s"
    message = f"A job may run {length}, but drainSeconds is {drain}: a rollout or eviction can restart it."
    return Event("DrainTooShort", message, warning=True, once=True)


def _condition(kind: str, cause: Problem, holds: bool, pool: Pool, previous: Json, now: datetime) -> Json:
    since = {
        (old["type"], old["status"]): old["lastTransitionTime"] for old in previous.get("conditions", ())
    }
    return {
        "type": kind,
        "status": str(holds),
        "reason": str(cause.reason),
        "message": cause.message[:_LONGEST_MESSAGE],
        "observedGeneration": pool.generation,
        "lastTransitionTime": since.get((kind, str(holds)), timestamp(now)),
    }


def _reason(report: Report) -> str:
    if not report.waiting:
        return report.size.reason
    return f"{report.size.reason.removesuffix('.')}; shrinking to {report.size.pods} once {report.waiting}."


def _unready(report: Report, database: Problem | None) -> Problem | None:
    deployment = report.deployment
    if report.problem or deployment is None:
        return report.problem or Problem("Starting", "The Deployment is being created.")
    if report.pool.spec.suspend and not deployment.replicas:
        return None
    if deployment.failure:
        return Problem("PodsRefused", deployment.failure)
    # Pods that cannot start are the cause of missing tables. Any other fault may be the cause of such pods.
    if database and database.reason != Cause.TABLES:
        return database
    if failing := min((p for p in report.pods if p.trouble and not p.terminating), key=str, default=None):
        return Problem("PodsFailing", f"Pod {failing.name} does not start: {failing.trouble}.")
    if not database and deployment.replicas and not deployment.ready:
        return Problem("Starting", "No pod is Ready yet.")
    return database
