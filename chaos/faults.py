"""Causing each kind of fault, and noting whom it struck and for how long."""

import itertools
import signal
import tempfile
import time
from collections.abc import Iterator
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from chaos import long_jobs, terms
from chaos.culprits import NEIGHBOURS
from chaos.latches import Latches
from chaos.ledger import Ledger
from chaos.plan import WORKFLOW, Act, Order
from chaos.pools import Pool, Pools, send
from chaos.producer import Producer
from chaos.records import Fault, FaultKind
from chaos.server import Server
from support.waiting import Stuck, until

_CONTENDER = "contender"
_CONTEST_SECONDS = 2
_VOLLEYS, _VOLLEY_SECONDS = 10, 0.05
_PAGE_SECONDS = 0.05
_WORKFLOWS_BEFORE, _WORKFLOW_SECONDS = 30, 0.1


class Saboteur:
    def __init__(self, server: Server, pools: Pools, producer: Producer, ledger: Ledger) -> None:
        self.faults: list[Fault] = []
        self._server = server
        self._pools = pools
        self._producer = producer
        self._ledger = ledger
        server.fit_brake(_CONTENDER)

    def strike(self, act: Act) -> None:
        """Returns once every pool is in touch again. The jobs of a dead one may still await recovery."""
        {
            FaultKind.KILL_CHILD: self._kill_children,
            FaultKind.KILL_POOL: self._kill_pool,
            FaultKind.FREEZE_POOL: self._freeze_pool,
            FaultKind.CRASH_JOB: self._crash_jobs,
            FaultKind.HANG_JOB: self._hang_jobs,
            FaultKind.TERMINATE_POOL: self._terminate_pool,
            FaultKind.DELAY_CLAIMS: self._delay_claims,
            FaultKind.KILL_CONNECTIONS: self._kill_connections,
            FaultKind.READ_ONLY: self._turn_read_only,
            FaultKind.RESTART_SERVER: self._restart_server,
            FaultKind.KILL_SERVER: self._restart_server,
        }.get(act.fault, self._fail_over)(act)

    def _kill_children(self, act: Act) -> None:
        """One in each pool, wherever it happens to be. It may be the keeper."""
        for number, pool in enumerate(self._pools.living):
            children = until(pool.children, f"{pool.name} has children")
            self._kill_child(pool, children[(act.choice + number) % len(children)])
        self._pools.await_heartbeats()

    def _kill_child(self, pool: Pool, child: psutil.Process) -> None:
        began = time.time()
        send(signal.SIGKILL, [child])
        until(lambda: not child.is_running(), "the child is reaped")
        self.faults.append(Fault(FaultKind.KILL_CHILD, began, time.time(), pool.name, child.pid))

    def _kill_pool(self, act: Act) -> None:
        (key,) = self._producer.place(Order("doomed"))
        pool = self._pools.named(until(lambda: self._ledger.pool_running(key), "the doomed job is claimed"))
        with self._noting(act, pool):
            pool.kill()
            self._pools.replace(pool)

    def _freeze_pool(self, act: Act) -> None:
        """Past its lease. One job then ends while its second run is under way, which only fencing survives.

        Its worker thaws ahead of the keeper and the supervisor, who would otherwise race to kill it.
        """
        with tempfile.TemporaryDirectory(prefix="queuety-") as directory:
            latches = Path(directory)
            (key,) = self._producer.place(Order("straggler", arguments={"directory": directory}))
            latch = until(lambda: next(latches.iterdir(), None), "the straggler starts")
            worker = psutil.Process(int(latch.name))
            pool = next(pool for pool in self._pools.living if worker in pool.children())
            with self._noting(act, pool):
                pool.freeze()
                until(lambda: set(latches.iterdir()) - {latch}, "another pool takes the straggler over")
                refusals = pool.times_logged("result refused")
                latch.unlink()
                send(signal.SIGCONT, [worker])
                until(
                    lambda: (
                        pool.times_logged("result refused") > refusals or not self._ledger.pool_running(key)
                    ),
                    "the late result is refused or taken",
                )
                pool.thaw()
                # With its first heartbeat the pool learns what it has lost, and then stops those jobs.
                self._pools.await_heartbeats()

    def _crash_jobs(self, act: Act) -> None:
        """In each pool a job kills its process, and does so again until that has cost it an attempt."""
        with self._noting(act):
            with self._neighbours():
                with Latches() as latches:
                    for pool in self._pools.living:
                        self._place_in(pool, "crashing", latches)
                    until(lambda: len(latches.keys()) == len(terms.POOLS), "the crashing jobs start")
                    workers = latches.pids()
                until(lambda: not any(map(psutil.pid_exists, workers)), "their workers die")
            self._await_own_queues()

    def _hang_jobs(self, act: Act) -> None:
        """In each pool a plain and an async job ignore their time limit, and their neighbours outlast it."""
        with self._noting(act):
            with self._neighbours(), Latches() as latches:
                before = {pool: set(pool.children()) for pool in self._pools.living}
                for pool, handler in itertools.product(before, terms.STUCK):
                    self._place_in(pool, handler, latches)
                until(lambda: len(latches.keys()) == len(before) * len(terms.STUCK), "the stuck jobs start")
                # A second more, for a job that was given up on too soon to be started again.
                time.sleep(terms.TIME_LIMIT_SECONDS + terms.GRACE_SECONDS + 1)
                until(
                    lambda: all(set(pool.children()) - children for pool, children in before.items()),
                    "the stuck workers are replaced",
                )
            self._await_own_queues()

    @contextmanager
    def _neighbours(self) -> Iterator[None]:
        """Jobs of each kind run, and stay, in every pool whose workers have slots to spare."""
        with Latches() as latches:
            keys: set[int] = set()
            for pool, handler in itertools.product(self._pools.living, NEIGHBOURS):
                if pool.concurrency > 1:
                    keys.update(self._place_in(pool, handler, latches, max(pool.concurrency // 5, 1)))
            until(lambda: keys <= latches.keys(), "the neighbours start")
            yield

    def _place_in(self, pool: Pool, handler: str, latches: Latches, count: int = 1) -> range:
        arguments = {"directory": latches.directory}
        return self._producer.place(Order(handler, count, arguments, queue=pool.own_queue))

    def _await_own_queues(self) -> None:
        until(
            lambda: not any(self._ledger.unfinished_in(pool.own_queue) for pool in self._pools.living),
            "the culprits and their neighbours end",
        )

    def _terminate_pool(self, act: Act) -> None:
        """It runs jobs that would go on for ever, so it can drain only by handing them back."""
        pool = self._pools.living[act.choice % len(self._pools.living)]
        with Latches() as latches:
            arguments = {"directory": latches.directory, "seconds": _PAGE_SECONDS}
            orders = (Order(handler, arguments=arguments, queue=pool.own_queue) for handler in long_jobs.HELD)
            keys = {key for order in orders for key in self._producer.place(order)}
            until(lambda: keys <= latches.keys(), "the jobs that checkpoint start")
            with self._noting(act, pool):
                pool.terminate()
                self._pools.replace(pool)

    def _delay_claims(self, act: Act) -> None:
        """Two workers go for a group's one place at the same time, which only the group's lock survives."""

        def contend() -> bool:
            """A worker waits at a gate only when it has nothing else to do, so this may take many tries."""
            with self._server.braking(), suppress(Stuck):
                hold_up(1, urgent=False)  # one at a time, or the first claim may lock both rows
                return hold_up(2, urgent=True)  # a worker tries only the first row for a group's one place
            return False

        def hold_up(claims: int, *, urgent: bool) -> bool:
            self._producer.place(Order(_CONTENDER, urgent=urgent))
            return until(lambda: self._server.claims_held_up(_CONTENDER) >= claims, timeout=_CONTEST_SECONDS)

        with self._noting(act):
            until(contend, "two workers contend for the group")

    def _kill_connections(self, act: Act) -> None:
        with self._noting(act):
            for _ in range(_VOLLEYS):
                self._server.kill_connections()
                time.sleep(_VOLLEY_SECONDS)

    def _turn_read_only(self, act: Act) -> None:
        before = {pool: pool.times_logged("is read-only") for pool in self._pools.living}
        with self._noting(act), self._server.read_only():
            time.sleep(act.outage_seconds)
            until(
                lambda: all(pool.times_logged("is read-only") > count for pool, count in before.items()),
                "every pool has had a write refused",
            )

    def _restart_server(self, act: Act) -> None:
        with self._noting(act), self._server.down(killed=act.fault is FaultKind.KILL_SERVER):
            time.sleep(act.outage_seconds)

    def _fail_over(self, act: Act) -> None:
        """Workflows start throughout, so that steps read their state on connections from before it."""
        with self._noting(act), ThreadPoolExecutor(1) as thread:
            self._producer.spread(
                [Order(WORKFLOW)] * _WORKFLOWS_BEFORE, _WORKFLOWS_BEFORE * _WORKFLOW_SECONDS
            )
            failover = thread.submit(self._server.fail_over, act.fault)
            while not futures.wait([failover], _WORKFLOW_SECONDS).done:
                self._producer.place(Order(WORKFLOW))
            failover.result()

    @contextmanager
    def _noting(self, act: Act, pool: Pool | None = None) -> Iterator[None]:
        began = time.time()
        try:
            yield
            self._pools.await_heartbeats()
        finally:
            self.faults.append(Fault(act.fault, began, time.time(), pool.name if pool else None))
