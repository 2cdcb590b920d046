"""One run of a pool: what it was asked to do, and what all of its parts share."""

import logging
import socket
import time
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from queuety.db.database import Database
from queuety.db.timeouts import Timeouts
from queuety.jobs.registry import Registry
from queuety.limits.decisions import TimeBox
from queuety.models import fold
from queuety.pool import catalog
from queuety.pool.shared_state.counters import Counters
from queuety.pool.shared_state.pool import SharedState
from queuety.scaling.sql.workers import Identity, new_name
from queuety.settings import Settings

log = logging.getLogger("queuety")

_KEYLESS_PATIENCE_SECONDS = 3
_KEYLESS_DELAY_SECONDS = 10


class Mode(Enum):
    SERVE = auto()
    FLUSH = auto()
    ONCE = auto()


@dataclass(frozen=True, slots=True)
class PoolOptions:
    queues: tuple[str, ...]
    mode: Mode = Mode.SERVE
    least: int = 1
    most: int = 1
    concurrency: int = 1
    waits_for_a_start: bool = True  # it goes on trying, though no worker has got through its start hooks
    supervised: bool = True
    max_jobs: int | None = None
    max_time: float | None = None
    migrate: bool = False
    metrics_port: int | None = None
    in_turn: bool = False  # it serves the queues so, and not in strict order

    @property
    def replaces_children(self) -> bool:
        return self.supervised and self.mode is not Mode.ONCE

    @property
    def recycles(self) -> bool:
        """A flush in the caller's own process has no fresh worker to hand over to."""
        return self.supervised or self.mode is Mode.SERVE

    @property
    def most_leavers(self) -> int:
        """Of the workers that have been replaced and still finish their jobs."""
        return max(self.most, 2) if self.concurrency > 1 else 0


class PoolContext:
    def __init__(
        self, options: PoolOptions, registry: Registry, settings: Settings, database: Database
    ) -> None:
        self.options = options
        self.registry = registry
        self.settings = settings
        self.app_database = database  # where the jobs' own dispatches go
        self.database = database.with_timeouts(Timeouts.within_lease(settings.worker_lease), pipelined=True)
        self.catalog = catalog.of(registry, settings, options.queues, options.concurrency)
        self.time_box = None
        if options.max_time is not None:
            self.time_box = TimeBox(options.max_time, time.monotonic() + options.max_time)
        name = new_name(socket.gethostname(), settings.canary)
        self.identity = Identity(name, options.queues, settings.pool, settings.pod, settings.pod_template)

        # Shared memory is laid out by these, so a job that is registered later waits for the next run.
        self.jobs = tuple(registry.definitions)
        types = [catalog.job_type(number, job, registry) for number, job in enumerate(self.jobs)]
        self.types = {fold(name): kind for kind in types for name in kind.definition.names}
        self.protects = settings.protect_jobs and options.mode is Mode.SERVE
        self.long_jobs = frozenset(  # by number; they start only while the pod is protected
            kind.number
            for kind in types
            if self.protects and catalog.may_outlast_a_drain(kind.definition, registry, settings)
        )
        self._queue_numbers = {fold(queue): n for n, queue in enumerate(options.queues)}
        self.shared = SharedState(
            # A dead worker keeps its place until its claims are settled, and its replacement does not wait.
            places=2 * options.most + options.most_leavers,
            concurrency=options.concurrency,
            jobs=len(self.jobs),
            queues=len(options.queues),
            lease=settings.worker_lease,
            # Only a maintainer in another process can hand back what waits behind a job that hangs.
            most_waiting=settings.worker_prefetch - 1 if options.supervised else 0,
        )
        self.database.problems = self.shared.problems
        self.flags = self.shared.flags
        self.series = lru_cache(maxsize=4096)(self._series)
        self.other_series = len(options.queues) * len(self.jobs)  # of queues and jobs that it does not serve
        series = self.other_series + 1
        self.counters = [Counters(series) for _ in self.shared.workers]
        self.maintenance_counters = Counters(series)

    @property
    def runs(self) -> int:
        return sum(counters.runs for counters in self.counters)

    def show_problem(self, problem: str, seconds: float) -> None:
        if self.shared.problems.show(problem, seconds):
            log.error("%s", problem)

    def note_missing_key(self, problem: str) -> float | None:
        """Returns how long to defer the job. At first it keeps its place, for a pool that has the key.

        Jobs that no pool takes must then make way for those of their handler that can be read.
        """
        self.show_problem(problem, 3 * _KEYLESS_DELAY_SECONDS)
        self.flags.lacks_key_since = self.flags.lacks_key_since or time.monotonic()
        return None if self.lacks_key_lately else _KEYLESS_DELAY_SECONDS

    @property
    def lacks_key_lately(self) -> bool:
        since = self.flags.lacks_key_since
        return bool(since and time.monotonic() < since + _KEYLESS_PATIENCE_SECONDS)

    def _series(self, queue: str, handler: str) -> int | None:
        queue_number, kind = self._queue_numbers.get(fold(queue)), self.types.get(fold(handler))
        if queue_number is None or kind is None:
            return None
        return queue_number * len(self.jobs) + kind.number

    def labels(self, series: int) -> tuple[str, str]:
        """The queue and the job's name."""
        if series == self.other_series:
            return "", ""
        queue_number, job_number = divmod(series, len(self.jobs))
        return self.options.queues[queue_number], self.jobs[job_number].name
