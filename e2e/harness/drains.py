"""Draining the cluster's node, of one pool's pods alone."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from e2e.harness.processes import run
from support.waiting import until


@contextmanager
def draining(pool):
    """Yields the future of `kubectl drain`, whose result is when it ended."""

    def drain():
        only = f"--pod-selector=queuety.io/pool={pool.name}"
        run("kubectl", "drain", node, only, "--delete-emptydir-data", "--timeout=120s")
        return time.monotonic()

    node = pool.namespace.api.get("/api/v1/nodes")["items"][0]["metadata"]["name"]
    try:
        with ThreadPoolExecutor() as threads:
            yield threads.submit(drain)
    finally:
        run("kubectl", "uncordon", node)


def drain_under_a_job(pool, meanwhile):
    """The drain begins as soon as the job has. Returns the seconds from the job's end to the drain's."""
    pool.settle(1)
    ((job, pod),) = pool.hold(1).items()
    with draining(pool) as drain:
        try:
            until(lambda: len(pool.pods()) == 2)  # its successor, which finds no node
            meanwhile(pod)
            assert not drain.done()
        finally:
            pool.database.release(job)
        released_at = time.monotonic()
        return drain.result() - released_at
