"""Whether a release or a rotation has finished, and making room for one that a quota holds up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from queuety import wording
from queuety_operator.planning import retirement
from queuety_operator.planning.manifests import release_key, template_key
from queuety_operator.planning.objects import CHEAPEST, Deployment, Pod
from queuety_operator.planning.observation import Observation, Problem, Reading
from queuety_operator.planning.retirement import Step
from queuety_operator.planning.spec import Pool, with_pods

_DRAINING = "OldPodsDraining"

_Version = tuple[str, str]  # of the pod template, and of the login


@dataclass(frozen=True)
class Release:
    pending: Problem | None = None  # what it waits for
    finished: _Version | None = None  # the last that all pods had
    secret_versions: Mapping[str, str] = field(default_factory=dict)  # those that it has served since


def is_finished(seen: Observation, last: Release) -> bool:
    """Then no pod need be looked at. A pool that only wakes or grows is not in a release."""
    deployment = seen.deployment
    return deployment is not None and last.finished == _wanted(seen) and not deployment.rolling_out


def running(pool: Pool, pod_fields: str | None) -> Pool | None:
    """The pool with the pods that these fields describe, if its spec has others."""
    before = with_pods(pool, pod_fields) if pod_fields else pool
    return before if pool.owns_pods and template_key(before) != template_key(pool) else None


def needs_trial(seen: Observation, last: Release) -> bool:
    """Where the operator has a login of its own, only a pod can show that the pods' new one works."""
    spec = seen.pool.spec
    has_changed = seen.secrets and last.secret_versions and seen.secrets.versions != last.secret_versions
    untried = has_changed and spec.database.operator_url_secret_ref and not is_finished(seen, last)
    return bool(untried and seen.pool.owns_pods and not spec.suspend)


def progress(seen: Observation, last: Release) -> Release:
    is_over = is_finished(seen, last) and (seen.canary.trial or not seen.canary.pods)
    if seen.pool.owns_pods and not is_over and (pending := _pending(seen, last)):
        return replace(last, pending=pending, finished=None)
    versions = seen.secrets.versions if seen.secrets and seen.reading else last.secret_versions
    return Release(None, _wanted(seen), versions)


def failing(pods: Sequence[Pod]) -> Problem | None:
    for pod in sorted(
        (pod for pod in pods if pod.trouble and not pod.terminating), key=lambda p: (not p.error, p.name)
    ):
        cause = f"{pod.trouble} ({pod.error})" if pod.error else pod.trouble
        return Problem("PodsFailing", f"Pod {pod.name} does not start: {cause}.")
    return None


def make_room(step: Step, deployment: Deployment, pods: Sequence[Pod], reading: Reading) -> tuple[Step, int]:
    """The step, and the Deployment's `maxUnavailable`.

    An old pod is retired and made the cheapest, as in a scale-in. Then one pod fewer may be available.
    """
    allowed = 0 if deployment.strategy.is_paced else deployment.strategy.max_unavailable
    if not deployment.rolling_out or step.leaving or step.replicas < deployment.replicas:
        return step, allowed * deployment.rolling_out
    live = [pod for pod in pods if not pod.terminating]
    cheap = frozenset(pod.name for pod in live if pod.deletion_cost == CHEAPEST)
    if allowed and cheap and deployment.ready > deployment.replicas - allowed:  # it is about to go
        return Step(deployment.replicas, step.retiring | cheap, cheap), allowed
    # Further room is made only for a release that has been seen to work.
    may = not allowed or (deployment.updated and deployment.ready == deployment.pods)
    is_freeing = any(pod.terminating and not pod.ended for pod in pods)
    if not (live and may and deployment.lacks_quota and deployment.observed) or is_freeing:
        return step, allowed
    oldest = min(live, key=lambda pod: pod.created)
    name, is_idle = retirement.least_busy([pod for pod in live if pod.revision == oldest.revision], reading)
    chosen = frozenset([name])
    waiting = Step(deployment.replicas, step.retiring | chosen, chosen if is_idle else frozenset())
    return waiting, deployment.replicas - deployment.ready + 1 if is_idle and name in cheap else allowed


def _wanted(seen: Observation) -> _Version:
    in_use = (seen.deployment and seen.deployment.credentials) or ""
    return release_key(
        template_key(seen.pool), protects=seen.protects
    ), seen.secrets.digest if seen.secrets else in_use


def _pending(seen: Observation, last: Release) -> Problem | None:
    """Pods that fail or are refused matter only while they hold a release up."""
    if problem := seen.foreign or seen.rejection:
        return problem
    if (stage := _stage(seen, last)) is None or stage.reason == _DRAINING:
        return stage
    deployment, pods = seen.deployment, seen.pods or ()
    if problem := failing(pods):
        return problem
    if deployment and deployment.failure:
        return Problem("PodsRefused", deployment.failure)
    if deployment and seen.fault and (deployment.credentials != _wanted(seen)[1] or not pods):
        return Problem(seen.fault.cause, seen.fault.message)
    return stage


def _stage(seen: Observation, last: Release) -> Problem | None:
    deployment, reading, wanted = seen.deployment, seen.reading, _wanted(seen)
    if not (deployment and deployment.observed and (deployment.template, deployment.credentials) == wanted):
        return Problem("RollingOut", "The Deployment is being updated.")
    if deployment.rolling_out and deployment.strategy.is_paused:
        return Problem("RollingOut", "The release waits until the database has connections for a new pod.")
    if deployment.rolling_out:
        return Problem(
            "RollingOut", f"{deployment.updated} of {deployment.replicas} pods run the new release."
        )
    is_known = not deployment.replicas and reading and reading.published and not needs_trial(seen, last)
    if not (deployment.ready or is_known or seen.pool.spec.suspend):
        return Problem("RollingOut", "No pod of the new release is Ready yet.")
    pods = (seen.pods or ()) if seen.canary.trial else seen.all_pods
    if old := [pod for pod in pods if (pod.template, pod.credentials) != wanted and not pod.ended]:
        return Problem(_DRAINING, f"Jobs may still run in {wording.count(len(old), 'old pod')}.")
    return None
