"""The operator's own sizing, retirement and start times, given readings of the simulated world.

`plan.plan` adds releases, node drains and the connection ceiling, none of which happens here.
"""

import statistics

from queuety.models import Catalog, Handler, Limits, Profile
from queuety.scaling.rule import Backlog, Lane, Load, Running
from queuety.scaling.sql.counts import COUNTED
from queuety.scaling.sql.workers import Identity, Worker
from queuety_operator.planning import objects, patience, retirement, sizing
from queuety_operator.planning.observation import Reading
from queuety_operator.planning.spec import DatabaseSpec, Pool, PoolName, PoolSpec, ScalingSpec

QUEUE, HANDLER, GROUP, SCHEDULE = "default", "job", "group", "hourly"
DEFAULTS = ScalingSpec(interval_seconds=1, target_latency_seconds=30)
PROFILE_TTL, PROFILE_WINDOW = 30, 3600
# One heartbeat to see the mark, and one to confirm it.
CONFIRM_SECONDS = 2


class Operator:
    def __init__(self, setup, scaling=DEFAULTS):
        database = DatabaseSpec("queuety_", migrate=True)
        spec = PoolSpec(database, (QUEUE,), 0, setup.max_pods, setup.workers_per_pod, scaling, 300, False)
        self._pool = Pool(PoolName("simulation", "pool"), "uid", 1, "", spec)
        self._size = None
        # A new pool has started one pod already, to learn its image's jobs.
        self._start_times = patience.StartTimes((max(int(setup.start_seconds), 1),))
        self._profile = (0, {})
        self._idle_since = {}

    def act(self, world):
        start_seconds = self._start_times.seconds
        schedule_due = world.schedule_due_in(patience.lead_seconds(self._pool.spec.scaling, start_seconds))
        if self._size and not (world.pods or world.ready or schedule_due):
            return  # it would stay at zero, and most of a trickle is spent so
        reading, count = self._read(world, schedule_due), len(world.pods)
        ready = sum(pod.started for pod in world.pods)
        self._size = sizing.size(
            self._pool,
            reading,
            self._size,
            replicas=count,
            ready=ready,
            now=world.now,
            start_seconds=start_seconds,
        )
        pods = []
        # As in the operator, a pool at rest lists no pods.
        if self._size.pods < count or ready < count or self._start_times.starting:
            took = int(world.setup.start_seconds)
            pods = [
                objects.Pod(
                    pod.name, pod.started, not pod.started, start_seconds=took if pod.started else None
                )
                for pod in world.pods
            ]
            self._start_times = self._start_times.after(pods)
        deployment = objects.Deployment("pool", "1", 1, None, None, count, count, ready, count, True, None)
        step = retirement.step(self._size.pods, deployment, pods, reading)
        for pod in world.pods:
            pod.retiring = pod.started and pod.name in step.retiring
        self._idle_since = {
            pod: self._idle_since.get(pod, world.now) for pod in world.pods if pod.retiring and not pod.jobs
        }
        world.resize(step.replicas, step.leaving)

    def _read(self, world, schedule_due):
        limits = Limits(GROUP, world.trace.limit) if world.trace.limit else Limits()
        lanes = ()
        if waiting := len(world.ready):
            age = world.now - world.ready[0][0]
            lanes = (Lane(QUEUE, HANDLER, min(waiting, COUNTED), age, waiting >= COUNTED, limits),)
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
        backlog = Backlog(
            (QUEUE,),
            lanes,
            running,
            profiles=self._profiles(world) if lanes else {},
            schedules_due=frozenset([SCHEDULE] if schedule_due else []),
        )
        catalog = Catalog({HANDLER: Handler(HANDLER, limits)}, schedules=frozenset([SCHEDULE]))
        return Reading(backlog, workers, catalog)

    def _profiles(self, world):
        """As the backlog reader keeps them. A trace starts with no history."""
        if world.now >= self._profile[0]:
            recent = [seconds for at, seconds in world.finished if world.now - at < PROFILE_WINDOW]
            if not recent:
                return {}
            self._profile = (world.now + PROFILE_TTL, {HANDLER: Profile(statistics.fmean(recent), 0)})
        return self._profile[1]
