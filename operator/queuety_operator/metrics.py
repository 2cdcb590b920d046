"""Metrics, built at each scrape from the pools' last reports, so a deleted pool leaves no series."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from queuety.models import fold
from queuety_operator.controller.tasks import PoolTask, PoolTasks
from queuety_operator.planning import status

_LABELS = ("namespace", "pool")
_GAUGES = {
    "ready_jobs": "Jobs that are due, whether or not they can run now. A lower bound past the cap.",
    "oldest_job_age_seconds": "How long the oldest due job has waited, paused and unknown ones aside.",
    "wait_for_worker_seconds": "The longest wait of a job that lacks a worker, and that no limit holds.",
    "buried_jobs": "Buried jobs in the pool's queues.",
    "waiting_jobs": "Durable jobs in the pool's queues that sleep, or wait for a signal or a child.",
    "blocked_order_keys": "Order keys whose jobs wait for a buried one in the pool's queues.",
    "jobs_held_by_transactions": "Jobs in the pool's queues that wait for a transaction which stays open.",
    "reserved_connections": "The connections that the pool's pods may open, all together.",
    "allowed_pods": "The pods that the database has connections for, as of when that last mattered.",
    "unknown_jobs": "Due jobs whose handler the pool's image does not have.",
    "unknown_scheduled_handlers": "Handlers of overdue stored schedules that the pool's image does not have.",
    "needed_slots": "Slots for the running jobs, and to start the ready ones within the target latency.",
    "replicas": "Pods that exist and are not terminating.",
    "desired_replicas": "The size that the pool is heading for.",
    "max_replicas": "The pool's maxReplicas.",
    "suspended": "Whether the pool is suspended.",
    "start_seconds": "How long its pods take to start.",
    "database_up": "Whether the pool's database can be read.",
    "last_reconcile_timestamp_seconds": "When the operator last finished a pass over the pool.",
}


class PoolCollector(Collector):
    def __init__(self, tasks: PoolTasks) -> None:
        self._tasks = tasks

    def collect(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"queuety_pool_{name}", text, labels=_LABELS)
            for name, text in _GAUGES.items()
        }
        unserved = GaugeMetricFamily(
            "queuety_pool_unserved_jobs",
            "Ready jobs in a queue that no pool serves. One pool of each database reports them.",
            labels=(*_LABELS, "queue"),
        )
        passes = CounterMetricFamily(
            "queuety_pool_reconciles", "Finished passes over the pool.", labels=_LABELS
        )
        attempts = CounterMetricFamily(
            "queuety_pool_attempts",
            "Attempts in the pool's queues, as the database's log has them.",
            labels=(*_LABELS, "handler", "outcome"),
        )
        conditions = GaugeMetricFamily(
            "queuety_pool_condition",
            "Whether each condition of the pool holds.",
            labels=(*_LABELS, "condition", "reason"),
        )
        concerns = GaugeMetricFamily(
            "queuety_pool_concerns",
            "What needs attention, as queuety status has it.",
            labels=(*_LABELS, "severity", "cause", "handler"),
        )
        tasks = list(self._tasks)
        for task in tasks:
            for (pool, cause, handler), count in task.concerns.items():
                concerns.add_metric((*pool, cause.severity, cause, handler), count)
            for name, value in _figures(task):
                gauges[name].add_metric(task.pool.id, value)
            for queue, count in task.census.unserved.items() if task.census else ():
                unserved.add_metric((*task.pool.id, queue), count)
            for labels, count in task.census.attempts.items() if task.census else ():
                attempts.add_metric((*task.pool.id, *labels), count)
            for each in task.conditions:
                conditions.add_metric((*task.pool.id, each["type"], each["reason"]), each["status"] == "True")
            passes.add_metric(task.pool.id, task.passes)
        yield GaugeMetricFamily("queuety_operator_pools", "Pools that the operator serves.", len(tasks))
        yield from (*gauges.values(), unserved, attempts, concerns, conditions, passes)


def _figures(task: PoolTask) -> Iterator[tuple[str, float]]:
    """What is not known is left out: zero would say that all is well."""
    yield "max_replicas", task.pool.spec.max_replicas
    yield "suspended", task.pool.spec.suspend
    yield "last_reconcile_timestamp_seconds", task.reconciled_at
    if not (report := task.reconciler.report):
        return
    yield "replicas", report.deployment.pods if report.deployment else 0
    yield "desired_replicas", report.size.pods
    yield "database_up", report.fault is None
    if report.start_seconds is not None:
        yield "start_seconds", report.start_seconds
    if report.claim:
        yield "reserved_connections", report.claim.reserved
    if report.budget:
        yield "allowed_pods", report.budget.pods
    if not (report.reading and (need := report.size.demand)):
        return
    backlog = report.reading.backlog
    waiting = (
        lane
        for lane in backlog.lanes
        if fold(lane.queue) not in backlog.paused and lane.handler not in need.unknown
    )
    yield "ready_jobs", sum(lane.ready for lane in backlog.lanes)
    yield "oldest_job_age_seconds", max((lane.oldest_seconds for lane in waiting), default=0)
    yield "wait_for_worker_seconds", status.wait_for_worker(report, need)
    yield "unknown_jobs", sum(need.unknown.values())
    yield "unknown_scheduled_handlers", len(need.unknown_scheduled)
    yield "needed_slots", need.slots
    if task.census:
        yield "buried_jobs", task.census.buried
        yield "waiting_jobs", task.census.waiting
        yield "jobs_held_by_transactions", task.census.held_by_transactions
        yield "blocked_order_keys", task.census.blocked_keys
