"""The worker's Prometheus metrics, read from shared memory at each scrape."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import attrgetter

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from queuety.limits.resources.memory import SystemMemory
from queuety.pool.context import PoolContext
from queuety.pool.shared_state.counters import BUCKETS, OUTCOMES, Counters
from queuety.pool.shared_state.workers import Status, WorkerState

_SERIES_IN_A_PART = 20
_BOUNDS = (*(str(float(bound)) for bound in BUCKETS), "+Inf")


class WorkerMetrics(Collector):
    """A metric with many series comes in several parts, so that a scrape can be rendered bit by bit."""

    def __init__(self, context: PoolContext, memory: SystemMemory) -> None:
        self._context = context
        self._memory = memory

    def collect(self) -> Iterator[Metric]:
        shared, sets = self._context.shared, [*self._context.counters, self._context.maintenance_counters]
        yield from self._of_jobs(sets)

        deferrals = CounterMetricFamily(
            "queuety_deferrals", "Times that a job had to wait.", labels=["reason"]
        )
        for reason, count in Counters.deferrals(sets):
            deferrals.add_metric([reason], count)
        yield deferrals

        batches = CounterMetricFamily(
            "queuety_batches", "Batches that this pool has finished.", labels=["status"]
        )
        for status, count in Counters.batches(sets):
            batches.add_metric([status], count)
        yield batches
        saved = Counters.checkpoints(sets)
        yield CounterMetricFamily("queuety_checkpoints", "Checkpoints and steps done once, as saved.", saved)

        workers = GaugeMetricFamily("queuety_workers", "Worker processes in this pool.", labels=["state"])
        states = Counter(map(_state, shared.having(Status.LIVE)))
        for state in ("busy", "idle", "waiting", "leaving"):
            workers.add_metric([state], states[state])
        yield workers

        slots = GaugeMetricFamily("queuety_slots", "Job slots in this pool's workers.", labels=["state"])
        load = shared.load(shared.staying())
        slots.add_metric(["busy"], load.busy_slots)
        slots.add_metric(["free"], max(load.slots - load.busy_slots - load.held_slots, 0))
        slots.add_metric(["held"], load.held_slots)
        yield slots

        problems, errors = shared.problems.current(), shared.flags.chore_errors
        yield GaugeMetricFamily("queuety_problems", "Lasting errors that need your action.", len(problems))
        yield CounterMetricFamily("queuety_chore_errors", "Times that a maintenance task failed.", errors)

        dropped, leads = shared.flags.dropped_log_lines, time.monotonic() < shared.flags.leads_until
        yield CounterMetricFamily(
            "queuety_dropped_log_lines", "Log lines that nothing read in time.", dropped
        )
        yield GaugeMetricFamily("queuety_leader", "Whether this pool does shared chores.", leads)

        available = self._memory.read().available
        yield GaugeMetricFamily(
            "queuety_memory_available_bytes", "Free memory in the container or host.", available
        )

    def _of_jobs(self, sets: Sequence[Counters]) -> Iterator[Metric]:
        labels = ["queue", "handler"]
        series = [(self._context.labels(number), totals) for number, totals in Counters.totals(sets).items()]
        parts = [series[n : n + _SERIES_IN_A_PART] for n in range(0, len(series) or 1, _SERIES_IN_A_PART)]
        for part in parts:
            jobs = CounterMetricFamily(
                "queuety_jobs", "Attempts that have ended.", labels=[*labels, "outcome"]
            )
            for names, totals in part:
                for outcome, count in zip(OUTCOMES, totals.outcomes, strict=True):
                    jobs.add_metric([*names, outcome], count)
            yield jobs
        for name, meaning, histogram_of in (
            ("queuety_job_duration_seconds", "How long attempts ran.", attrgetter("duration")),
            ("queuety_job_wait_seconds", "How long jobs waited from ready to claimed.", attrgetter("wait")),
        ):
            for part in parts:
                family = HistogramMetricFamily(name, meaning, labels=labels)
                for names, totals in part:
                    *counts, total = histogram_of(totals)
                    family.add_metric(names, list(zip(_BOUNDS, accumulate(counts), strict=True)), total)
                yield family


def _state(worker: WorkerState) -> str:
    if worker.replaced:
        return "leaving"
    if worker.busy:
        return "busy"
    return "waiting" if worker.short_of_memory else "idle"
