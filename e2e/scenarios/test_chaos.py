"""Pods and the operator are deleted under the chaos run's load, and its checker judges the outcome."""

import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from chaos import checker, evidence, plan, summary
from chaos.journal import TableJournal, runs
from chaos.ledger import Ledger
from chaos.producer import Producer
from chaos.records import Fault, FaultKind
from chaos.sql import Sql
from chaos.stalls import StallWatch
from e2e.harness.processes import ROOT
from support.waiting import until

PACKAGES = ("chaos", "support")
CHAOS_APP = {
    "app": "chaos.app:app",
    "template": {
        "spec": {
            "volumes": [{"name": name, "configMap": {"name": name}} for name in PACKAGES],
            "containers": [
                {
                    "name": "worker",
                    "volumeMounts": [{"name": name, "mountPath": f"/app/{name}"} for name in PACKAGES],
                }
            ],
        }
    },
}


@contextmanager
def load(producer, ledger):
    stop, chance = threading.Event(), random.Random(1)

    def produce():
        while not stop.is_set():
            producer.spread(plan.orders(chance, 200), seconds=2)
            evidence.await_backlog(ledger, 200)

    with ThreadPoolExecutor(1) as thread:
        producing = thread.submit(produce)
        try:
            yield
        finally:
            stop.set()
        producing.result()


def test_deleting_pods_and_the_operator_under_load_breaks_no_guarantee(pool, operator):
    sql = Sql(pool.database.outside_url)
    ledger, journal = Ledger(sql), TableJournal(sql)
    ledger.create()
    journal.create()
    producer = Producer(pool.database.outside_url, journal)
    faults = []

    def delete(kind, pod, *options):
        """A deleted pod never comes back, so the fault has no end."""
        faults.append(Fault(kind, time.time(), math.inf, pod))
        pool.namespace.kubectl("delete", "pod", pod, *options)

    def start(order):
        """Returns the pod, once the job's own code runs there."""
        (key,) = producer.place(order)
        token = until(lambda: next((run.token for run in runs(journal) if run.key == key), None))
        return next(claim.pool for claim in ledger.claims() if claim.token == token)

    def kill_a_busy_pod():
        delete(FaultKind.KILL_POOL, start(plan.Order("doomed")), "--grace-period=1")

    def drain_a_busy_pod():
        pod = start(plan.Order("slow", arguments={"seconds": 3}, urgent=True))
        delete(FaultKind.TERMINATE_POOL, pod, "--ignore-not-found")  # it may have been scaled in since

    for name in PACKAGES:
        pool.namespace.kubectl("create", "configmap", name, f"--from-file={ROOT}/{name}")
    pool.create(minReplicas=2, maxReplicas=3, workersPerPod=3, **CHAOS_APP).settle(2)
    with StallWatch() as watch:
        with load(producer, ledger):
            kill_a_busy_pod()
            delete(FaultKind.DELETE_OPERATOR, operator.pod()["metadata"]["name"])
            drain_a_busy_pod()
            kill_a_busy_pod()
            operator.wait()
        evidence.await_rest(ledger)

    found = evidence.gather(ledger, journal, producer.dispatches, faults + watch.stalls)
    report = checker.check(found)
    print(summary.render(found, report))
    assert report.violations == []
    assert report.spent[FaultKind.KILL_POOL] >= 2
    pool.change(minReplicas=0)
    pool.settle(0)
