"""One run of the bank, from an empty directory to its books."""

import itertools
import json
import logging
import random
import signal
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from chaos import terms as pool_terms
from chaos.bank import audit, order_audit, tenant_desk, terms
from chaos.bank.teller import Teller
from chaos.latches import Latches
from chaos.pools import Pools, send
from chaos.records import FaultKind
from chaos.saboteur import Saboteur, faults_of
from chaos.server import Server
from chaos.sql import Sql
from queuety import Queuety
from queuety.operations import Operations
from support.waiting import Stuck, until

log = logging.getLogger("chaos")

_PLAIN = ("transfer", "in_steps")
_LOAD_SECONDS = 0.5
_UNFINISHED = "queuety_jobs WHERE status IN ('pending', 'processing')"
_STATUS = "IF(status = 'failed', 'cancelled', status)"
_LEFTOVERS = {
    "an entry of the outbox": "queuety_outbox",
    "a completed job's step": "queuety_checkpoints JOIN queuety_jobs ON id = job_id AND status = 'completed'",
    "a completed job's wait": "queuety_waits JOIN queuety_jobs ON id = job_id AND status = 'completed'",
    "a completed job's child": (
        "queuety_children c JOIN queuety_jobs ON id = c.parent_id AND status = 'completed'"
    ),
}


@dataclass(frozen=True, slots=True)
class Trial:
    books: audit.Books
    faults: Counter[str]
    stuck: str | None  # why it was cut short


class _Saboteur(Saboteur):
    def __init__(self, server: Server, pools: Pools, teller: Teller, chance: random.Random) -> None:
        super().__init__(server, pools, chance)
        self._teller = teller
        self._accounts = itertools.cycle(range(terms.ACCOUNTS))

    def kill_at_commits(self) -> None:
        """Jobs kill their workers just before and just after their commits, also with no attempt left."""
        places = terms.BEFORE_COMMIT, terms.AFTER_COMMIT
        for handler, place, attempts in itertools.product(_PLAIN, places, (1, pool_terms.MANY_ATTEMPTS)):
            self._await([self._place(handler, place, "kill", max_attempts=attempts, queue="slots-1")])

    def cut_commits(self) -> None:
        self._await([self._place(handler, terms.DURING_COMMIT, "cut") for handler in _PLAIN * 8])

    def cancel_while_held(self) -> None:
        """Jobs that ignore their cancel go on to their commits."""
        with Latches() as latches:
            ids = [self._place("transfer", terms.IN_BODY, "hold", latches) for _ in range(4)]
            for job_id in ids:
                until(lambda: job_id in latches.keys(), "a job is held")  # noqa: B023, SIM118
                self._teller.cancel(job_id)
                next(Path(latches.directory).glob(f"{job_id}.*")).unlink()
        self._await(ids)

    def freeze_pool(self) -> None:
        """Past its lease, with transactions open at each point. They go on as it thaws."""
        pool = next(pool for pool in self._pools.living if pool.concurrency == max(pool_terms.POOLS))
        with Latches() as latches:
            ids = []
            for handler, place in itertools.product(_PLAIN * 2, (terms.IN_BODY, terms.BEFORE_COMMIT)):
                ids.append(self._place(handler, place, "hold", latches, queue=pool.own_queue))
            until(lambda: latches.keys() == set(ids), "the jobs are held")
            workers = list(map(psutil.Process, latches.pids()))
            pool.freeze()
            held = (
                "queuety_jobs WHERE id IN %s AND status = 'processing'"
                " AND id NOT IN (SELECT subject FROM queuety_outbox)"
            )
            until(lambda: not self._server.sql.count(held, tuple(ids)), "its claims are recovered")
            self._server.sql("UPDATE queuety_jobs SET queue = 'default' WHERE id IN %s", self._pending(ids))
            time.sleep(_LOAD_SECONDS)  # for the other pools to try them
        send(signal.SIGCONT, workers)  # ahead of the maintainer and the supervisor, who would stop those jobs
        time.sleep(_LOAD_SECONDS)
        pool.thaw()
        self._await(ids)

    def _place(
        self, handler: str, place: str, kind: str, latches: Latches | None = None, **options: object
    ) -> int:
        """Staged jobs share no account: one that is held would keep the other from reaching its place."""
        mishap = {"place": place, "kind": kind, "directory": latches.directory if latches else ""}
        payload = {"source": next(self._accounts), "target": next(self._accounts), "mishap": mishap}
        return self._teller.place(handler, payload, priority="urgent", **options)

    def _pending(self, ids: Sequence[int]) -> tuple[int, ...]:
        rows = self._server.sql(
            "SELECT id FROM queuety_jobs WHERE id IN %s AND status = 'pending'", tuple(ids)
        )
        return (0, *(job_id for (job_id,) in rows))

    def _await(self, ids: Sequence[int]) -> None:
        until(
            lambda: not self._server.sql.count(f"{_UNFINISHED} AND id IN %s", tuple(ids)),
            "the staged jobs end",
        )


FAULTS = faults_of(_Saboteur)


def conduct(
    seed: int,
    faults: Sequence[str],
    directory: Path,
    app: str = "chaos.bank.tenants:app",
    program: Path | None = None,
    kind: type[Server] = Server,
) -> Trial:
    """The server's data and the pools' logs are left in `directory`."""
    (struck := directory / "struck").mkdir(parents=True)
    chance, stuck = random.Random(seed), None
    with kind(directory / "server", program) as server:
        _open_accounts(server)
        with Pools(server, app, struck, directory) as pools, Teller(server, seed) as teller:
            saboteur = _Saboteur(server, pools, teller, chance)
            try:
                pools.await_heartbeats()
                teller.start()  # it goes by what the pools have published of their jobs
                for number, fault in enumerate(chance.sample(faults, len(faults)), 1):
                    log.info("bank, %d of %d: %s", number, len(faults), fault)
                    time.sleep(_LOAD_SECONDS)
                    if isinstance(fault, FaultKind):
                        server.fail_over(fault)
                    else:
                        FAULTS[fault](saboteur)
                    pools.await_heartbeats()
                teller.stop()
                teller.tenants.close()
                until(
                    lambda: not server.sql.count(_UNFINISHED) + server.sql.count("queuety_outbox"),
                    "all jobs end",
                )
            except Stuck as error:
                stuck = str(error)
        return Trial(_books(server.sql, teller, directory), Counter(faults), stuck)


def _open_accounts(server: Server) -> None:
    Operations(Queuety(database_url=server.url)).migrate()
    server.sql("CREATE TABLE bank_accounts (id INT PRIMARY KEY, cents BIGINT NOT NULL)")
    server.sql(
        "CREATE TABLE bank_entries (id SERIAL, job_id BIGINT, step VARCHAR(20), source INT, target INT)"
    )
    server.sql("CREATE TABLE bank_acts (id SERIAL, order_id BIGINT, name VARCHAR(20), value VARCHAR(20))")
    for table in tenant_desk.TABLES:
        server.sql(f"CREATE TABLE {table}")
    rows = ",".join(f"({account}, {terms.OPENING_CENTS})" for account in range(terms.ACCOUNTS))
    server.sql(f"INSERT INTO bank_accounts VALUES {rows}")


def _books(sql: Sql, teller: Teller, directory: Path) -> audit.Books:
    jobs = sql(
        f"SELECT id, handler, {_STATUS}, result FROM queuety_jobs WHERE handler IN %s", tuple(terms.STEPS)
    )
    receipts = sql("SELECT JSON_EXTRACT(payload, '$.job_id') FROM queuety_jobs WHERE handler = 'receipt'")
    return audit.Books(
        [audit.Job(*row) for row in jobs],
        [audit.Entry(*row) for row in sql("SELECT job_id, step, source, target FROM bank_entries")],
        dict(sql("SELECT id, cents FROM bank_accounts")),
        teller.sums,
        [int(job_id) for (job_id,) in receipts],
        teller.cancels,
        [what for what, source in _LEFTOVERS.items() if sql.count(source)],
        _orders(sql, teller),
        teller.tenants.books(),
        _files_with_the_secret(directory),
    )


def _files_with_the_secret(directory: Path) -> list[str]:
    """The servers' tables, redo logs and binary logs are there, and the pools' output."""
    search = ["grep", "--recursive", "--files-with-matches", "--no-messages", terms.SECRET, str(directory)]
    return subprocess.run(search, capture_output=True, text=True, check=False).stdout.splitlines()


def _orders(sql: Sql, teller: Teller) -> list[order_audit.Order]:
    acts, children = defaultdict(list), defaultdict(list)
    for order_id, *act in sql("SELECT order_id, name, value FROM bank_acts ORDER BY id"):
        acts[order_id].append(order_audit.Act(*act))
    for (payload,) in sql("SELECT payload FROM queuety_jobs WHERE handler IN ('shipment', 'parcel')"):
        children[json.loads(payload)["order_id"]].append(payload)
    rows = sql(f"SELECT id, {_STATUS}, result FROM queuety_jobs WHERE handler IN %s", terms.ORDERS)
    return [
        order_audit.Order(job_id, status, result, acts[job_id], teller.signals[job_id], children[job_id])
        for job_id, status, result in rows
    ]
