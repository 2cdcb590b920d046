"""What the operator learns from a pool's database, and the queries' order."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product

from queuety.checks import MAX_SECONDS
from queuety.db.session import Session
from queuety.models import Catalog, fold
from queuety.scaling import backlog
from queuety.scaling.rule import Load
from queuety.scaling.sql import attempts, catalogs, counts, workers
from queuety.scaling.sql.workers import Worker
from queuety.settings import Settings
from queuety_operator.planning.manifests import template_key
from queuety_operator.planning.observation import Census, Reading
from queuety_operator.planning.spec import Pool, PoolSpec


class Reader:
    """Reads for one generation of a pool."""

    def __init__(self, pool: Pool, before: "Reader | None" = None) -> None:
        self.pool = pool
        is_same_log = before and before.pool.spec.database == pool.spec.database
        self._attempts: AttemptCounter = before._attempts if before and is_same_log else AttemptCounter()
        self._catalog = Catalog({})
        self._template = template_key(pool)
        self.stale_timeout = _stale_timeout(pool.spec)
        self.queues = frozenset(map(fold, pool.spec.queues))
        self._backlog = backlog.BacklogReader(
            pool.spec.queues,
            php_workers=not pool.owns_pods,
            stale_timeout=self.stale_timeout,
        )
        self._concurrency: int | None = None  # kept for the time at zero pods

    @property
    def handlers(self) -> frozenset[str]:
        return frozenset(self._catalog.handlers)

    def read(self, db: Session, lead: float = 0) -> Reading:
        # Workers first: one that had retired by then cannot hold a job that the second query misses.
        living = workers.living(db)
        jobs = self._backlog.read(db, lead)
        if not self.pool.owns_pods:
            return Reading(jobs, foreign_loads=self._foreign_loads(living))
        own = tuple(worker for worker in living if worker.identity.pool == str(self.pool.id))
        concurrency = self._reported_concurrency(own)
        # Until the new pods of a rollout have published, the old pods' catalog says what can run.
        for template in dict.fromkeys((self._template, *(worker.identity.template for worker in own))):
            if template and (catalog := catalogs.catalogs(db, template).get(template)):
                self._catalog = catalog
                if not (is_current := template == self._template):
                    concurrency = concurrency or self.pool.spec.given_concurrency
                return Reading(jobs, own, catalog, is_current, concurrency or catalog.concurrency)
        return Reading(jobs, own, Catalog({}), published=False, concurrency=concurrency)

    def _reported_concurrency(self, own: Sequence[Worker]) -> int | None:
        """The app may set its own, so what pods report comes first."""
        current = (w.load.concurrency for w in own if w.identity.template == self._template)
        self._concurrency = max(current, default=self._concurrency)
        if self._concurrency or self.pool.spec.given_concurrency:
            return self._concurrency
        return max((worker.load.concurrency for worker in own), default=None)

    def _foreign_loads(self, living: Sequence[Worker]) -> tuple[Load, ...]:
        """Nothing ties a worker to the Deployment, so those that match the pool's description count."""
        spec = self.pool.spec
        if (spec.concurrency or 1) == 1:
            return ()
        return tuple(
            worker.load
            for worker in living
            if worker.identity.pool is None
            and worker.load.concurrency == spec.concurrency
            and not worker.load.draining
            and not self.queues.isdisjoint(map(fold, worker.identity.queues))
        )

    def census(self, db: Session, served: Iterable[str] | None) -> Census:
        """Given all the queues that pools serve in this database, it also looks at the others."""
        by_queue = [counts.buried_and_waiting(db, queue) for queue in self.pool.spec.queues]
        buried, waiting = map(sum, zip(*by_queue, strict=True))
        blocked = sum(map(len, counts.blocking(db, self.pool.spec.queues).values())) if buried else 0
        return Census(
            *(buried, {} if served is None else counts.ready_elsewhere(db, served), blocked, waiting),
            counts.held_by_transactions(db, self.pool.spec.queues),
            self._attempts.read(db, self.pool.spec.queues, self._catalog),
        )


class AttemptCounter:
    """It counts what was in the log at the reading before, since a newer row may not have committed yet."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._span: tuple[int, int] | None = None

    def read(self, db: Session, queues: Sequence[str], catalog: Catalog) -> dict[tuple[str, str], int]:
        """Each series begins at zero, or Prometheus would see no increase at its first event."""
        end = attempts.end(db)
        after, last = self._span or (end, end)
        known = {alias: handler.name for alias, handler in catalog.handlers.items()}
        found = attempts.count(db, after, last, queues)
        self._counts.update(dict.fromkeys(product(known.values(), attempts.COUNTED_OUTCOMES), 0))
        for (handler, outcome), count in found.items():
            if name := known.get(fold(handler), "" if known else handler):
                self._counts[name, outcome] += count
        self._span = (last, end)
        return dict(self._counts)


def _stale_timeout(spec: PoolSpec) -> float:
    """As the pool's workers have it. They refuse to start on a bad value, and that is reported."""
    given = spec.variable("QUEUETY_STALE_TIMEOUT")
    with suppress(ValueError):
        if given and 0 < float(given) <= MAX_SECONDS:
            return float(given)
    return spec.stale_timeout_seconds or Settings().stale_timeout
