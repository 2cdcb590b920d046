"""Trying a release on one pod, while the pool's own Deployment keeps the one before and goes on scaling."""

import hashlib

from msgspec.structs import replace

from queuety import wording
from queuety.scaling.sql.attempts import KEY_CHARACTERS, Attempt
from queuety_operator.planning import releases
from queuety_operator.planning.evidence import PROVING_JOBS
from queuety_operator.planning.manifests import template_key
from queuety_operator.planning.objects import Deployment, Pod
from queuety_operator.planning.observation import Canary, Observation, Problem, Trial, Verdict
from queuety_operator.planning.spec import Pool

STOPPED = "ReleaseStopped"

_CRASHES = 2
_MOST_NAMED = 3


def trial_of(pool: Pool, deployment: Deployment | None, last: Trial | None) -> tuple[Trial | None, Pool]:
    """The trial that the pool's spec calls for, and the pool as its own Deployment is to run it meanwhile."""
    fields = deployment.pod_fields if deployment else last.pods_before if last else None
    if not (pool.spec.release.canary_seconds and (before := releases.running(pool, fields))):
        return None, pool
    template = template_key(pool)
    is_same = last and last.template == template
    if not (last and is_same) or (last.verdict is Verdict.STOPPED and last.generation != pool.generation):
        key = hashlib.sha256(f"{template} {pool.generation}".encode()).hexdigest()[:KEY_CHARACTERS]
        last = Trial(template, key, pool.generation, pods_before=fields)
    return last, pool if last.verdict is Verdict.PASSED else before


def judge(seen: Observation) -> Trial | None:
    canary = seen.canary
    if not (trial := canary.trial) or trial.verdict is not Verdict.OPEN:
        return trial
    trial = replace(trial, generation=seen.pool.generation)
    if cause := _harm(seen):
        return replace(trial, verdict=Verdict.STOPPED, message=f"The release is stopped, since {cause}")
    if cause := _proof(seen):
        return replace(trial, verdict=Verdict.PASSED, message=f"The release goes on, since {cause}.")
    if trial.old_pods is None and canary.deployment and canary.deployment.lacks_quota and seen.deployment:
        return replace(trial, old_pods=max(seen.deployment.pods - 1, 0))
    return trial


def is_running(seen: Observation, trial: Trial | None) -> bool:
    return bool(trial and trial.verdict is Verdict.OPEN and not seen.pool.spec.suspend)


def pending(seen: Observation, trial: Trial | None) -> Problem | None:
    """What the release waits for. That of a suspended pool is tried when the pool resumes."""
    canary = seen.canary
    if trial and trial.verdict is not Verdict.OPEN:
        return Problem(STOPPED if trial.verdict is Verdict.STOPPED else "RollingOut", trial.message)
    if not is_running(seen, trial):
        return None
    if problem := canary.problem or releases.failing(_own_pods(canary)):
        return problem
    if canary.deployment and canary.deployment.failure:
        return Problem("PodsRefused", canary.deployment.failure)
    if not any(pod.ready for pod in _own_pods(canary)):
        return Problem("RollingOut", "The canary is not Ready yet.")
    done = f"The canary has completed {min(canary.evidence.completed, PROVING_JOBS)} of {PROVING_JOBS} jobs"
    doubted = canary.evidence.unproved(canary.catalog.handlers) if canary.catalog else []
    named = ", ".join(doubted[:_MOST_NAMED]) + " and others" * (len(doubted) > _MOST_NAMED)
    return Problem("Canary", f"{done} beside the old pods{f', and has yet to prove {named}' * bool(named)}.")


def _own_pods(canary: Canary) -> list[Pod]:
    """Not those of an earlier trial."""
    key = canary.trial and canary.trial.key
    return [pod for pod in canary.pods if pod.canary == key and not pod.terminating]


def _harm(seen: Observation) -> str | None:
    if culprit := seen.canary.evidence.culprit():
        return _accusation(culprit, "fails on its canary far more than on the old pods")
    if _is_time_up(seen) and (failure := seen.canary.evidence.never_working()):
        return _accusation(failure, "has only failed on its canary, and on no old pod")
    if any(pod.trouble and not pod.terminating for pod in seen.pods or ()) or seen.fault:
        return None  # whatever crashes the canary may crash the old pods too
    for pod in _own_pods(seen.canary):
        if pod.restarts >= _CRASHES:
            cause = f": {pod.error.rstrip('.')}" if pod.error else ""
            return f"its canary {pod.name} has crashed {wording.count(pod.restarts, 'time')}{cause}."
        if pod.trouble not in (None, "Unschedulable") and seen.deployment and not seen.deployment.replicas:
            return f"its canary has taken the only pod's place, and does not start: {pod.trouble}."
    return None


def _is_time_up(seen: Observation) -> bool:
    seconds = seen.canary.pool and seen.canary.pool.spec.release.canary_seconds
    return any(pod.ready and pod.ready_seconds >= (seconds or 0) for pod in _own_pods(seen.canary))


def _accusation(failure: Attempt, charge: str) -> str:
    error = ": ".join(filter(None, (failure.error_class, failure.error)))
    return f"{failure.handler} {charge}. Job {failure.job_id} raised {error.rstrip('.')}."


def _proof(seen: Observation) -> str | None:
    canary = seen.canary
    if not (any(pod.ready for pod in _own_pods(canary)) and seen.reading and canary.pool):
        return None
    if canary.catalog and canary.evidence.proves(canary.catalog.handlers):
        return "its jobs have proved it"
    if _is_time_up(seen):
        return (
            f"its canary has run for {canary.pool.spec.release.canary_seconds} s, and nothing has stopped it"
        )
    old = [pod for pod in seen.pods or () if not pod.terminating]
    if old and all(pod.trouble not in (None, "Unschedulable") for pod in old):
        return "its canary works, and no old pod does"
    return None
