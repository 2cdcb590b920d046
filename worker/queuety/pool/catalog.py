"""What a worker knows of its app's jobs, and what it publishes for the operator and `queuety status`."""

from itertools import takewhile

from queuety.jobs.definition import Definition
from queuety.jobs.registry import Registry
from queuety.limits.admission import JobType
from queuety.limits.gated import Gated
from queuety.limits.rates import per_group
from queuety.middleware import RateLimited, Timeout
from queuety.models import Catalog, Handler, Pace, fold
from queuety.settings import Settings


def of(
    registry: Registry, settings: Settings, queues: tuple[str, ...], concurrency: int | None = None
) -> Catalog:
    jobs = registry.definitions
    time_limits = [_time_limit(job, registry, settings) for job in jobs]
    return Catalog(
        {fold(name): _handler(job, registry) for job in jobs for name in job.names},
        settings.budgets,
        queues,
        None if 0 in time_limits else max(time_limits, default=0),
        frozenset(schedule.version for schedule in registry.schedules.values()),
        registry.adapter.pool_defaults().patience_with_unknown is not None,
        concurrency,
        int(registry.environment.connects_jobs or any(job.atomic for job in jobs)),
    )


def may_outlast_a_drain(job: Definition, registry: Registry, settings: Settings) -> bool:
    return not 0 < _time_limit(job, registry, settings) <= settings.worker_shutdown_timeout


def job_type(number: int, job: Definition, registry: Registry) -> JobType:
    gated = _gated_layers(job, registry)
    # A subclass with a `handle` of its own may let a job by without asking.
    certain = tuple(takewhile(lambda layer: type(layer).handle is Gated.handle, gated))
    wrapped = bool(registry.middleware_around(job) or job.fixed_middleware or job.computes_middleware)
    return JobType(
        number,
        job,
        layers=certain,
        rules=tuple(layer.rule(job.name) for layer in certain),
        group_rates=_group_rates(gated),
        may_prefetch=not (gated or job.computes_middleware),
        is_async=job.is_async,
        needs_thread=wrapped or job.is_step or job.atomic or not job.is_async,
    )


def _gated_layers(job: Definition, registry: Registry) -> list[Gated]:
    """Those that are known without the job's arguments."""
    return [
        layer
        for layer in (*registry.middleware_around(job), *job.fixed_middleware)
        if isinstance(layer, Gated)
    ]


def _handler(job: Definition, registry: Registry) -> Handler:
    layers = _gated_layers(job, registry)
    rates = {
        layer.rule(job.name).gate: Pace(layer.max, layer.window)
        for layer in layers
        if isinstance(layer, RateLimited) and not layer.per
    }
    paces = tuple(layer.pace for layer in layers if layer.pace)
    return Handler(
        *(job.name, job.limits, paces, job.fair, rates, _group_rates(layers)),
        *(job.queue, job.is_encrypted, job.parameters.by_name),
    )


def _group_rates(layers: list[Gated]) -> tuple[Pace, ...]:
    return tuple(Pace(layer.max, layer.window) for layer in per_group(layers))


def _time_limit(job: Definition, registry: Registry, settings: Settings) -> float:
    """0 for none."""
    layers = (*registry.middleware_around(job), *job.fixed_middleware)
    own = [job.timeout, *(layer.seconds for layer in layers if isinstance(layer, Timeout))]
    return min(filter(None, own), default=settings.max_execution_time if job.timeout is None else 0)
