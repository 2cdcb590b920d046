"""The operator's own `sizing.size` and `retirement.step`, given readings of the simulated world."""

import statistics

from queuety.models import Catalog, Handler, Limits, Profile
from queuety.policy.scaling import Backlog, Lane, Running
from queuety.storage.backlog import CAP
from queuety.storage.workers import Identity, Load, Worker
from queuety_operator.planning import objects, retirement, sizing
from queuety_operator.planning.observation import Reading
from queuety_operator.planning.spec import DatabaseSpec, Pool, PoolName, PoolSpec, ScalingSpec

QUEUE, HANDLER, GROUP = "default", "job", "group"
DEFAULTS = ScalingSpec(interval_seconds=1, idle_grace_seconds=60, target_latency_seconds=30)
# As patient as the least patient tuning of KEDA.
THRIFTY = ScalingSpec(interval_seconds=1, idle_grace_seconds=15, target_latency_seconds=30)
PROFILE_TTL, PROFILE_WINDOW = 30, 3600
# One heartbeat to see the mark, and one to confirm it.
CONFIRM_SECONDS = 2


class Operator:
    def __init__(self, setup, scaling=DEFAULTS):
        database = DatabaseSpec("queuety_", migrate=True)
        spec = PoolSpec(database, (QUEUE,), 0, setup.max_pods, setup.workers_per_pod, scaling, 300, False)
        self._pool = Pool(PoolName("simulation", "pool"), "uid", 1, "", spec)
        self._size = None
        self._profile = (0, {})
        self._idle_since = {}

    def act(self, world):
        reading, count = self._read(world), len(world.pods)
        ready = sum(pod.started for pod in world.pods)
        self._size = sizing.size(self._pool, reading, self._size, replicas=count, ready=ready, now=world.now)
        deployment = objects.Deployment("pool", "1", 1, None, None, count, count, ready, count, True, None)
        pods = [objects.Pod(pod.name, ready=pod.started, starting=not pod.started) for pod in world.pods]
        step = retirement.step(self._size.pods, deployment, pods, reading)
        for pod in world.pods:
            pod.retiring = pod.started and pod.name in step.retiring
        self._idle_since = {
            pod: self._idle_since.get(pod, world.now) for pod in world.pods if pod.retiring and not pod.jobs
        }
        world.resize(step.replicas, step.leaving)

    def _read(self, world):
        limits = Limits(GROUP, world.trace.limit) if world.trace.limit else Limits()
        lanes = ()
        if waiting := len(world.ready):
            age = world.now - world.ready[0][0]
            lanes = (Lane(QUEUE, HANDLER, min(waiting, CAP), age, waiting >= CAP, limits),)
        started = [pod for pod in (*world.pods, *world.draining) if pod.started]
        running = tuple(
            Running(QUEUE, HANDLER, limits.group, pod.name, pod.jobs, pod.jobs, pod.jobs)
            for pod in started
            if pod.jobs
        )
        workers = tuple(
            Worker(
                Identity(pod.name, (QUEUE,), pod=pod.name),
                Load(world.setup.workers_per_pod, pod.jobs, draining=pod.terminating),
                retiring=pod.retiring,
                retired=world.now - self._idle_since.get(pod, world.now) >= CONFIRM_SECONDS,
            )
            for pod in started
        )
        backlog = Backlog((QUEUE,), lanes, running, profiles=self._profiles(world) if lanes else {})
        return Reading(backlog, workers, Catalog({HANDLER: Handler(HANDLER, limits)}))

    def _profiles(self, world):
        """As the backlog reader keeps them. A trace starts with no history."""
        if world.now >= self._profile[0]:
            recent = [seconds for at, seconds in world.finished if world.now - at < PROFILE_WINDOW]
            if not recent:
                return {}
            self._profile = (world.now + PROFILE_TTL, {HANDLER: Profile(statistics.fmean(recent), 0)})
        return self._profile[1]
