"""A pool in the place of `celery worker`: its settings, its signals, and what it tells that it leaves out."""

import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from celery import Task, _state, signals
from celery.app import defaults, trace
from celery.worker import strategy

from queuety import checks
from queuety.contrib.celery import configuration
from queuety.contrib.celery.host import Host
from queuety.contrib.celery.task_job import JOIN, TaskJob
from queuety.jobs.adapter import Adapter, PoolDefaults
from queuety.models import MAX_CONCURRENCY
from queuety.settings import PREFIX

log = logging.getLogger("queuety")

_IN_ONE_PROCESS = ("threads", "gevent", "eventlet")
_HONOURED = {
    *("worker_concurrency", "worker_pool", "worker_max_tasks_per_child", "worker_max_memory_per_child"),
    *("worker_prefetch_multiplier", "worker_disable_prefetch", "worker_disable_rate_limits"),
    "worker_deduplicate_successful_tasks",
}
_NEVER_SENT = (
    *("heartbeat_sent", "task_rejected", "worker_before_create_process", "beat_embedded_init"),
    *(
        "eventlet_pool_started",
        "eventlet_pool_preshutdown",
        "eventlet_pool_postshutdown",
        "eventlet_pool_apply",
    ),
)


def settings(conf: Any) -> dict[str, Any]:
    """Those of ours that the app's `worker_` settings stand for. A QUEUETY_ variable beats them."""
    found = {
        "worker_concurrency": _has_one_process(conf)
        and min(int(conf.worker_concurrency or 0), MAX_CONCURRENCY),
        "worker_max_jobs": conf.worker_max_tasks_per_child,
        "worker_max_memory": conf.worker_max_memory_per_child
        and -(-int(conf.worker_max_memory_per_child) // 1024),
        "worker_prefetch": int(
            conf.worker_prefetch_multiplier == 1 or bool(conf.get("worker_disable_prefetch"))
        ),
    }
    return {
        name: value for name, value in found.items() if value and not os.environ.get(PREFIX + name.upper())
    }


def _has_one_process(conf: Any) -> bool:
    return any(kind in str(conf.worker_pool) for kind in _IN_ONE_PROCESS)


@dataclass(eq=False)
class _Sender:
    """Stands for Celery's worker and its consumer, with what receivers of signals commonly ask of them."""

    app: Any
    hostname: str
    pool_cls: str = "prefork"
    concurrency: int = 1

    @property
    def controller(self) -> "_Sender":
        return self


class CeleryAdapter(Adapter):
    def __init__(self, host: Host) -> None:
        self.host = host
        self._celery = celery = host.celery
        self._worker = host.consumer = _Sender(celery, host.hostname)
        self._forbids_waits = False

    def define_tasks(self) -> None:
        """Those that are new."""
        registry = self.host.app._registry
        for name in list(self._celery.tasks):
            if registry.find(name) is not (job := TaskJob.of(self.host, name)):
                registry.add(job)

    def pool_defaults(self) -> PoolDefaults:
        conf, host = self._celery.conf, self.host
        of_jobs = (job.queue for job in host.app._registry.own if not isinstance(job, TaskJob))
        has_workers = (
            conf.worker_concurrency and not _has_one_process(conf) and "solo" not in str(conf.worker_pool)
        )
        return PoolDefaults(
            checks.queues([*self._celery.amqp.queues.consume_from, *of_jobs]),
            checks.whole("worker_concurrency", int(conf.worker_concurrency), 256) if has_workers else None,
            in_turn=True,
            patience_with_unknown=host.configuration.unknown_task_wait,
        )

    def name_of(self, job: object) -> str | None:
        return str(job.name) if isinstance(job, Task) else None

    def on_pool_start(self, queues: tuple[str, ...], workers: int, concurrency: int) -> None:
        celery, worker, name = self._celery, self._worker, self.host.hostname
        for each in self._left_out():
            log.warning("%s", each)
        worker.concurrency = workers * concurrency
        worker.pool_cls = "prefork" if concurrency == 1 else "threads"
        # Celery's flag is the process's, and threads would race for it.
        self._forbids_waits = concurrency == 1
        options = {"queues": list(queues), "concurrency": worker.concurrency, "hostname": name}
        before = set(celery.amqp.queues.consume_from)
        signals.celeryd_init.send(name, instance=worker, conf=celery.conf, options=options)
        signals.worker_init.send(worker)
        _set_up_logging(celery.conf)
        signals.celeryd_after_setup.send(name, instance=worker, conf=celery.conf)
        for queue in set(celery.amqp.queues.consume_from) - before - set(queues):
            log.warning("a signal's receiver has added the queue %s; to serve it, name it in --queue", queue)
        self.define_tasks()

    def on_pool_ready(self) -> None:
        signals.worker_ready.send(self.host.consumer)

    def on_pool_drain(self) -> None:
        signals.worker_shutting_down.send(self.host.hostname, sig="SIGTERM", how="Warm", exitcode=0)

    def on_pool_end(self) -> None:
        signals.worker_shutdown.send(self._worker)

    def on_worker_start(self) -> None:
        trace.setup_worker_optimizations(self._celery, self.host.hostname)
        if self._forbids_waits:
            _state._set_task_join_will_block(True)
        self._celery.loader.init_worker_process()
        signals.worker_process_init.send(self.host.hostname)
        self.host.tracers.clear()

    def on_worker_stop(self) -> None:
        signals.worker_process_shutdown.send(self.host.hostname, pid=os.getpid(), exitcode=0)
        if sentry := sys.modules.get("sentry_sdk"):  # it leaves this to a patch of Celery's own pool
            sentry.flush()

    def _left_out(self) -> Iterator[str]:
        celery, ours = self._celery, self.host.configuration
        for name, nearest in configuration.misspelt(celery.conf):
            yield f"there is no Celery setting {name}; did you mean {nearest}?"
        changed = [
            name
            for name, default in defaults.DEFAULTS.items()
            if (name.startswith("worker_") or name == "task_send_sent_event")
            and celery.conf.get(name) != default
        ]
        things = [f"the setting {name}" for name in changed if name not in _HONOURED]
        things += (f"the bootstep {step.__qualname__}" for steps in celery.steps.values() for step in steps)
        silent = (*_NEVER_SENT, "beat_init") if ours.beat else _NEVER_SENT
        things += (f"the signal {name}" for name in silent if getattr(signals, name).receivers)
        own = (task for task in celery.tasks.values() if task.Strategy != Task.Strategy and task.name != JOIN)
        things += (f"the Strategy of task {task.name}" for task in own)
        has_order = celery.conf.broker_transport_options.get("queue_order_strategy") == "priority"
        if has_order and len(celery.amqp.queues) > 1:
            things.append("queue_order_strategy; with --strict-order a queue's place beats any priority")
        if ours.beat and celery.conf.beat_scheduler != defaults.DEFAULTS["beat_scheduler"]:
            things.append("the setting beat_scheduler, whose own entries need `celery beat`")
        yield from (f"this worker does not honour {each}" for each in things)


def _set_up_logging(conf: Any) -> None:
    """The handlers are the pool's, unless a receiver sets up its own."""
    root = logging.getLogger()
    how = {"loglevel": root.level, "logfile": None, "colorize": False}
    if not signals.setup_logging.send(None, format=conf.worker_log_format, **how):
        signals.after_setup_logger.send(None, logger=root, format=conf.worker_log_format, **how)
        tasks = logging.getLogger("celery.task")
        signals.after_setup_task_logger.send(None, logger=tasks, format=conf.worker_task_log_format, **how)
    for logger in trace.logger, strategy.logger:
        if not logger.level:  # their lines for each task repeat the worker's own, and show its result
            logger.setLevel(logging.WARNING)
