"""The pools and their workers: what each runs, and why a pool has its size."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from queuety.admin import sql
from queuety.admin.fleet import MOST_POOLS
from queuety.admin.sql import Claimed, Details
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.features import canary
from queuety.scaling.sql import pool_reports, workers
from queuety.scaling.sql.pool_reports import PoolReport
from queuety.scaling.sql.workers import Worker

MOST_WORKERS = 2000
MOST_JOBS_SHOWN = 5  # of each worker

State = Literal["running", "idle", "retiring", "draining", "not ready"]


@dataclass(frozen=True, slots=True)
class RunningJob:
    id: int
    handler: str


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    """A supervisor with its worker processes, which on Kubernetes is a pod."""

    name: str
    pod: str | None
    state: State
    protected: bool  # from eviction
    is_canary: bool  # it tries a new release
    is_leader: bool  # it does shared chores
    started_at: datetime
    processes: int
    slots: int
    busy_slots: int
    short_of_cpu: bool
    short_of_memory: bool
    memory_bytes: int | None  # None in a worker's first seconds
    memory_limit_bytes: int | None
    problems: list[str]
    running: list[RunningJob]  # the oldest few
    running_count: int


@dataclass(frozen=True, slots=True)
class PoolInfo:
    """A QueuetyPool, or a worker that belongs to none and so is a pool of its own."""

    name: str  # namespace/name, or the worker's host
    on_kubernetes: bool
    queues: tuple[str, ...]
    size: int  # pods on Kubernetes, and worker processes elsewhere
    wanted: int | None  # by the operator
    reason: str | None  # why it has this size
    problem: str | None  # why the operator finds it unhealthy
    workers: list[WorkerInfo]
    release: str | None = None  # how far one has come, while it is under way


@dataclass(frozen=True, slots=True)
class _Member:
    row: Worker
    details: Details
    claimed: Claimed


class Pools:
    def __init__(self, database: Callable[[], Database]) -> None:
        self._database = database

    def list(self) -> list[PoolInfo]:
        """Those on Kubernetes first, and then by name."""
        return sorted(self._database().run(_read), key=lambda pool: (not pool.on_kubernetes, pool.name))


def _read(db: Session) -> list[PoolInfo]:
    reports = pool_reports.current(db, MOST_POOLS)
    by_pool: dict[str, list[_Member]] = defaultdict(list, {name: [] for name in reports})
    local = []
    for member in _members(db):
        if pool := member.row.identity.pool:
            by_pool[pool].append(member)
        else:
            local.append(_local_pool(member))
    return [_kubernetes_pool(name, reports.get(name), members) for name, members in by_pool.items()] + local


def _members(db: Session) -> Iterator[_Member]:
    living = {worker.identity.name: worker for worker in workers.living(db, MOST_WORKERS)}
    details = sql.read(db, living)
    claimed = sql.claimed(db, MOST_JOBS_SHOWN)
    for name, worker in living.items():
        if name in details:  # or it has left since the first query
            yield _Member(worker, details[name], claimed.get(name, Claimed()))


def _kubernetes_pool(name: str, report: PoolReport | None, members: Sequence[_Member]) -> PoolInfo:
    if report is None:  # the operator is away, or lacks the grant
        identities = [member.row.identity for member in members]
        report = PoolReport(
            queues=tuple(dict.fromkeys(queue for who in identities for queue in who.queues)),
            # A container that has restarted has two rows until the old lease ends.
            replicas=len({who.pod or who.name for who in identities}),
        )
    return PoolInfo(
        name=name,
        on_kubernetes=True,
        queues=report.queues,
        size=report.replicas,
        wanted=report.desired,
        reason=report.reason,
        problem=report.problem,
        workers=[_worker(member) for member in members],
        release=report.release,
    )


def _local_pool(member: _Member) -> PoolInfo:
    return PoolInfo(
        name=workers.host_of(member.row.identity.name),
        on_kubernetes=False,
        queues=member.row.identity.queues,
        size=member.row.load.children,
        wanted=None,
        reason=member.details.vitals.size_reason,
        problem=None,
        workers=[_worker(member)],
    )


def _worker(member: _Member) -> WorkerInfo:
    row, load, details = member.row, member.row.load, member.details
    return WorkerInfo(
        name=row.identity.name,
        pod=row.identity.pod,
        state=_state(member),
        protected=row.protected,
        is_canary=canary.is_canary(row.identity.name),
        is_leader=details.is_leader,
        started_at=details.started_at,
        processes=load.children,
        slots=load.slots,
        busy_slots=load.busy_slots,
        short_of_cpu=bool(load.short_of_cpu),
        short_of_memory=bool(load.short_of_memory),
        memory_bytes=details.vitals.memory_bytes,
        memory_limit_bytes=details.vitals.memory_limit_bytes,
        problems=list(details.problems),
        running=[RunningJob(*job) for job in member.claimed.oldest],
        running_count=member.claimed.count,
    )


def _state(member: _Member) -> State:
    load = member.row.load
    if load.draining:
        return "draining"
    if member.row.retiring:
        return "retiring"
    if member.details.problems or not (load.children or member.claimed.count):
        return "not ready"
    return "running" if member.claimed.count or load.busy_slots else "idle"
