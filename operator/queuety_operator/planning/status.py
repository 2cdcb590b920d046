"""Turns what one pass saw and decided into the pool's status and Events."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from queuety import wording
from queuety.scaling.rule import Demand
from queuety.scaling.sql.pool_reports import PoolReport
from queuety_operator.planning import canary, releases
from queuety_operator.planning.budget import NO_ROOM, Budget
from queuety_operator.planning.objects import Deployment, Pod
from queuety_operator.planning.observation import (
    Cause,
    Claim,
    Event,
    Fault,
    Observation,
    Problem,
    Reading,
    Trial,
    Verdict,
)
from queuety_operator.planning.patience import StartTimes
from queuety_operator.planning.plan import Plan
from queuety_operator.planning.releases import Release
from queuety_operator.planning.retirement import Step
from queuety_operator.planning.sizing import Size
from queuety_operator.planning.spec import Json, Pool

_LONGEST_MESSAGE = 1000
# These change with every job, and are written less often than the rest.
_FIGURES = ("backlog", "running", "reason")
# Every new or waking pool passes through these.
_ORDINARY = ("Starting", Cause.TABLES)
# Waiting does not end these.
_LASTING = (canary.STOPPED, NO_ROOM, "DeploymentRejected", "Conflict")
_CONNECTIONS = "ConnectionsAvailable"
_WAKING_SECONDS = 600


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
    release: Release = field(default_factory=Release)
    start_seconds: int | None = None
    protects: bool = False
    budget_rejection: Problem | None = None
    trial: Trial | None = None
    on_trial: Problem | None = None  # what the release waits for before it rolls out
    canary_pods: tuple[Pod, ...] = ()
    starting: frozenset[str] = frozenset()  # the pods that have never been Ready
    budget: Budget | None = None
    claim: Claim | None = None

    @classmethod
    def of(
        cls, seen: Observation, plan: Plan, deployment: Deployment | None, fault: Fault | None
    ) -> "Report":
        """The `deployment` and the `fault` are from after the plan was acted on."""
        assert plan.size
        return cls(
            *(
                seen.pool,
                plan.size,
                deployment,
                seen.pods or (),
                seen.reading,
                fault or seen.fault,
                plan.problem,
            ),
            *(
                plan.step.waiting if plan.step else None,
                plan.release,
                plan.start_times.seconds,
                seen.protects,
            ),
            trial=plan.trial,
            on_trial=seen.no_room or canary.pending(seen, plan.trial),
            canary_pods=seen.canary.pods,
            starting=plan.start_times.starting,
            budget=plan.budget,
            claim=plan.claim,
        )

    @property
    def pending(self) -> Problem | None:
        return self.on_trial or self.release.pending


def remembered(stored: Json) -> Plan:
    """What an earlier operator has found out about a pool, from its status."""
    start, trial = stored.get("startSeconds"), stored.get("canary")
    return Plan(
        release=Release(secret_versions=stored.get("secretVersions", {})),
        start_times=StartTimes((start,) if start else ()),
        trial=msgspec.convert(trial, Trial) if trial else None,
    )


def status(report: Report, previous: Json, now: datetime) -> Json:
    """A field that is None is to be removed."""
    deployment, size = report.deployment, report.size
    return {
        "replicas": deployment.pods if deployment else 0,
        "readyReplicas": deployment.ready if deployment else 0,
        "pods": f"{deployment.ready}/{deployment.pods}" if deployment else "0/0",
        "updatedReplicas": deployment.updated if deployment else 0,
        "desiredReplicas": size.pods,
        "backlog": sum(lane.ready for lane in report.reading.backlog.lanes) if report.reading else None,
        "running": size.demand.running if size.demand else None,
        "reason": _reason(report),
        "startSeconds": report.start_seconds,
        "secretVersions": dict(report.release.secret_versions) or None,
        "canary": msgspec.to_builtins(report.trial),
        "observedGeneration": report.pool.generation,
        "conditions": [_condition(*each, report.pool, previous, now) for each in conditions(report)],
    }


def conditions(report: Report) -> Iterator[tuple[str, Problem, bool]]:
    """Each with its cause, and whether it holds."""
    database = Problem(report.fault.cause, report.fault.message) if report.fault else None
    unready, pending = _unready(report, database), report.pending
    yield "Ready", unready or Problem("Ready", "The pool follows its queues."), not unready
    yield "DatabaseReachable", database or Problem("Connected", "The database can be read."), not database
    finished, stall = Problem("Finished", "No pod has an older release or login."), _stall(report)
    yield "Progressing", pending or finished, bool(pending)
    yield "Reconciling", stall or pending or finished, bool(pending and not stall)
    yield (
        "Stalled",
        stall or Problem("NotStalled", "Nothing stops the pool's spec from applying."),
        bool(stall),
    )
    ceiling = report.size.held_by
    yield (
        _CONNECTIONS,
        ceiling or Problem("Available", "Connections do not limit the pool's size."),
        not ceiling,
    )
    if report.protects and report.budget_rejection:
        yield "JobsProtected", report.budget_rejection, False
    elif report.protects:
        yield "JobsProtected", Problem("Protected", "A pod that runs a long job cannot be evicted."), True
    elif report.pool.spec.protect_jobs:
        cure = "Protection is off, since the operator may not read nodes; set readNodes in its chart."
        yield "JobsProtected", Problem("NodesUnreadable", cure), False


def wait_for_worker(report: Report, need: Demand) -> float:
    """A limit is to blame for a wait only while the pool has all the pods that the limit lets it use."""
    has_enough = report.deployment and report.deployment.ready >= report.size.needed
    return need.oldest_unlimited_seconds if has_enough else need.oldest_seconds


def patch(new: Json, old: Json) -> Json:
    """A merge patch keeps each key that it does not name."""
    if versions := new.get("secretVersions"):
        return new | {"secretVersions": dict.fromkeys(old.get("secretVersions") or ()) | versions}
    return new


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def after_failures(pool: Pool, problem: Problem, previous: Json, now: datetime) -> Json:
    """After passes that did not finish. All but the cause stays as it was last seen."""
    others = [old for old in previous.get("conditions", ()) if old["type"] != "Ready"]
    return previous | {
        "reason": "The operator cannot follow this pool; its Ready condition says why.",
        "observedGeneration": pool.generation,
        "conditions": [_condition("Ready", problem, False, pool, previous, now), *others],
    }


def summary(pool: Pool, status: Json, budget: Budget | None = None) -> PoolReport:
    """For the pool's database. Its only text is the status's, which has no password."""
    conditions = [c for c in status["conditions"] if c["type"] != _CONNECTIONS]  # the reason has that
    problems = (c["message"] for c in conditions if _is_bad(c) and c["reason"] not in _ORDINARY)
    releases = (c["message"] for c in conditions if (c["type"], c["status"]) == ("Reconciling", "True"))
    return PoolReport(
        queues=tuple(pool.spec.queues),
        replicas=status.get("replicas", 0),
        desired=status.get("desiredReplicas"),
        reason=status["reason"],
        problem=next(problems, None),
        suspended=pool.spec.suspend,
        release=next(releases, None),
        most_pods=budget.kept if budget else None,
    )


def differs(new: Json, old: Json, *, in_figures: bool) -> bool:
    return any(value != old.get(key) for key, value in new.items() if in_figures or key not in _FIGURES)


def warnings(new: Json, old: Json) -> list[Event]:
    """One for each new cause of a bad condition."""
    known = {condition["reason"] for condition in old.get("conditions", ()) if _is_bad(condition)}
    causes = {c["reason"]: c["message"] for c in new["conditions"] if _is_bad(c)}
    return [
        Event(reason, message, warning=True)
        for reason, message in causes.items()
        if reason not in known and reason not in _ORDINARY
    ]


def resized(before: int, after: int, size: Size, step: Step | None = None) -> Event:
    reason = "ScaledOut" if after > before else "ScaledIn"
    message = f"From {before} to {wording.count(after, 'pod')}. {size.reason}"
    if step and step.displaced:
        message += f" It replaces {wording.count(step.displaced, 'pod')} on nodes being removed."
    return Event(reason, message)


def of_update(
    pool: Pool, before: Deployment | None, after: Deployment | None, size: Size, *, undone: bool
) -> Iterator[Event]:
    """`undone` says that the update has taken back somebody else's change."""
    if after and not before and size.pods:
        yield resized(0, size.pods, size)
    if not (before and after):
        return
    if undone:
        cure = f"to change or roll back its pods, change the pool {pool.id.name} itself"
        yield Event("DeploymentRestored", f"A change to the Deployment was reverted; {cure}.", warning=True)
    elif before.credentials and before.credentials != after.credentials:
        yield Event("LoginChanged", "The database's Secrets have changed, so the pods are replaced.")
    elif after.strategy.max_unavailable > before.strategy.max_unavailable and not after.strategy.is_paced:
        yield Event(
            "MakingRoom", "A quota refuses the new pods, so an idle old one goes first.", warning=True
        )


def of_trial(before: Trial | None, after: Trial | None) -> Iterator[Event]:
    """A stop is told as the cause of a condition."""
    if after and (not before or before.key != after.key):
        yield Event("CanaryStarted", "One pod tries the new release beside the old ones.")
    if after and after.verdict is Verdict.PASSED and not (before and before.verdict is Verdict.PASSED):
        yield Event("CanaryPassed", after.message)


def abandoned(queue: str, ready: int) -> Event:
    jobs = f"The queue {queue} has {wording.count(ready, 'ready job')}{' or more' * (ready > 1)}"
    return Event(
        "QueueUnserved", f"{jobs}, and no pool serves it any more; put it back in queues.", warning=True
    )


def short_drain(pool: Pool, reading: Reading | None) -> Event | None:
    if not (reading and reading.catalog and reading.published):
        return None
    limit, drain = reading.catalog.longest_time_limit, pool.spec.drain_seconds
    if limit is not None and limit <= drain:
        return None
    length = "with no time limit" if limit is None else f"for {limit:g} s"
    cause = "rollout" if pool.spec.protect_jobs else "rollout or eviction"
    message = f"A job may run {length}, but drainSeconds is {drain}: a {cause} can restart it."
    return Event("DrainTooShort", message, warning=True, once=True)


def _is_bad(condition: Json) -> bool:
    kind = condition["type"]
    return kind not in ("Progressing", "Reconciling") and condition["status"] == str(kind == "Stalled")


def _stall(report: Report) -> Problem | None:
    """A pod that finds no node may yet get one."""
    cause = report.problem or report.pending
    if cause and cause.reason == "PodsFailing":
        broken = (pod for pod in (*report.pods, *report.canary_pods) if pod.trouble != "Unschedulable")
        return releases.failing(list(broken))
    return cause if cause and cause.reason in _LASTING else None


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
    # Pods of a release that has worked are only on their way, even if they wait for a new node.
    live = [pod for pod in report.pods if not pod.terminating]
    late = [
        pod
        for pod in live
        if report.release.pending or pod.name not in report.starting or pod.age_seconds > _WAKING_SECONDS
    ]
    if failing := releases.failing(late):
        return failing
    if not database and deployment.replicas and not deployment.ready and (late or report.release.pending):
        return Problem("Starting", "No pod is Ready yet.")
    if not (database or report.size.pods or report.pending):
        return report.size.held_by
    return database
