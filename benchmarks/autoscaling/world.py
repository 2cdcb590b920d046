"""A queue and its pods. Autoscalers act on whole seconds; jobs start and end at exact times."""

import heapq
import itertools
import math
import statistics
from collections import deque
from dataclasses import dataclass

# Long enough after the last job for any autoscaler here to reach zero.
AFTERMATH_SECONDS = 400


@dataclass(frozen=True)
class Setup:
    workers_per_pod: int = 4
    max_pods: int = 20
    start_seconds: float = 5


@dataclass(frozen=True)
class Score:
    p95_wait: float
    mean_wait: float
    pod_seconds: float
    signalled: int  # jobs that were running when their pod was told to stop


@dataclass(eq=False)
class Pod:
    name: str
    created: float
    started: bool = False
    jobs: int = 0
    retiring: bool = False
    terminating: bool = False


class World:
    def __init__(self, trace, setup):
        self.trace, self.setup = trace, setup
        self.now = 0.0
        self.pods = []  # oldest first, without the terminating ones
        self.draining = []
        self.ready = deque()
        self.running = 0
        self.finished = deque(maxlen=50)  # (when, duration), as many as a profile reads
        self._arrivals = deque(trace.jobs)
        self._events = []
        self._serial = itertools.count()
        self._waits = []
        self._pod_seconds = 0.0
        self._signalled = 0

    def play(self, autoscaler):
        second = 0
        while self._arrivals or self.ready or self.running:
            second = self._tick(second, autoscaler)
        end = second + AFTERMATH_SECONDS
        while second < end:
            second = self._tick(second, autoscaler)
        assert not self.pods and len(self._waits) == len(self.trace.jobs)
        p95, mean = statistics.quantiles(self._waits, n=20)[-1], statistics.fmean(self._waits)
        return Score(p95, mean, self._pod_seconds, self._signalled)

    def schedule_due_in(self, seconds):
        return self.trace.scheduled and bool(self._arrivals) and self._arrivals[0][0] <= self.now + seconds

    def resize(self, replicas, leaving=()):
        """As a ReplicaSet does: pods that are not Ready go first, then the cheap, then the newest."""
        while len(self.pods) < replicas:
            self.pods.append(pod := Pod(f"pod-{next(self._serial):06}", self.now))
            self._at(self.now + self.setup.start_seconds, self._start, pod)
        while len(self.pods) > replicas:
            pod = min(reversed(self.pods), key=lambda pod: (pod.started, pod.name not in leaving))
            self.pods.remove(pod)
            self.draining.append(pod)
            pod.terminating = True
            self._signalled += pod.jobs
            self._exit_if_drained(pod)

    def _tick(self, second, autoscaler):
        while True:
            arrival = self._arrivals[0][0] if self._arrivals else math.inf
            event = self._events[0][0] if self._events else math.inf
            if min(arrival, event) > second:
                break
            self.now = min(arrival, event)
            if arrival <= event:
                self.ready.append(self._arrivals.popleft())
            else:
                _, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
            self._claim()
        self.now = second
        autoscaler.act(self)
        self._claim()
        return second + 1

    def _claim(self):
        # Idle workers poll independently, so a job is as likely to go to any one of them.
        while self.ready and self.running < (self.trace.limit or math.inf):
            size = self.setup.workers_per_pod
            idle = [
                pod for pod in self.pods if pod.started and not pod.retiring for _ in range(size - pod.jobs)
            ]
            if not idle:
                return
            arrival, duration = self.ready.popleft()
            pod = idle[hash(duration) % len(idle)]
            pod.jobs += 1
            self.running += 1
            self._waits.append(self.now - arrival)
            self._at(self.now + duration, self._finish, pod, duration)

    def _at(self, when, action, *arguments):
        heapq.heappush(self._events, (when, next(self._serial), action, arguments))

    def _start(self, pod):
        pod.started = True

    def _finish(self, pod, duration):
        pod.jobs -= 1
        self.running -= 1
        self.finished.append((self.now, duration))
        self._exit_if_drained(pod)

    def _exit_if_drained(self, pod):
        # No grace period runs out here, which favours an autoscaler that signals busy pods.
        if pod.terminating and not pod.jobs:
            self.draining.remove(pod)
            self._pod_seconds += self.now - pod.created
