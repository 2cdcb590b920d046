"""The systems that are measured side by side, and how each is started."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from benchmarks.harness.lab import Lab
from benchmarks.harness.stage import Arguments, Stage, pool_command


@dataclass(frozen=True, slots=True)
class System:
    name: str
    app: str
    stage: Callable[[Lab], AbstractContextManager[Stage]]
    commands: Callable[[str, int], Sequence[Arguments]]  # from the app and the number of workers
    backlog: int  # a few seconds' work


def _queuety(_app: str, workers: int) -> list[Arguments]:
    return [pool_command(workers)]


def _bare_loop(_app: str, workers: int) -> list[Arguments]:
    return [("benchmarks.apps.bare_loop",)] * workers


def _huey(app: str, workers: int) -> list[Arguments]:
    options = "--worker-type=process", f"--workers={workers}", "--quiet", "--no-periodic"
    return [("huey.bin.huey_consumer", f"{app}.huey", *options)]


def _celery(app: str, workers: int) -> list[Arguments]:
    """Solo workers: the default pool fetches through one process, and so gains nothing from a second."""
    options = "--pool=solo", "--concurrency=1", "--without-gossip", "--without-mingle", "--without-heartbeat"
    return [("celery", f"--app={app}", "worker", f"--hostname=w{n}", *options) for n in range(workers)]


def _dramatiq(app: str, workers: int) -> list[Arguments]:
    """Each process has its default of eight threads."""
    return [("dramatiq", app, f"--processes={workers}")]


QUEUETY = System("Queuety", "benchmarks.apps.ours", Lab.site, _queuety, 20_000)
QUEUETY_ON_MYSQL = replace(
    QUEUETY, name="Queuety on MySQL, binary log on", stage=Lab.mysql_site, backlog=10_000
)
BARE_LOOP = replace(QUEUETY, name="Bare batched SQL loop", commands=_bare_loop)
HUEY_SQL = System("Huey on MariaDB", "benchmarks.apps.huey_peer", Lab.sql_peer, _huey, 1_000)
CELERY_SQL = System("Celery on MariaDB", "benchmarks.apps.celery_peer", Lab.sql_peer, _celery, 600)
CELERY_REDIS = System("Celery on Redis", "benchmarks.apps.celery_peer", Lab.redis_peer, _celery, 3_000)
DRAMATIQ_REDIS = System(
    "Dramatiq on Redis", "benchmarks.apps.dramatiq_peer", Lab.redis_peer, _dramatiq, 5_000
)

SQL_PEERS = HUEY_SQL, CELERY_SQL


def queues(lab: Lab) -> list[System]:
    """Those that this run has."""
    return [
        QUEUETY,
        *([QUEUETY_ON_MYSQL] if lab.options.mysql else []),
        *([*SQL_PEERS, CELERY_REDIS, DRAMATIQ_REDIS] if lab.options.peers else []),
    ]
