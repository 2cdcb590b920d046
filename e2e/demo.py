"""Installs the chart and the example pool, dispatches a burst, and shows the pool follow it."""

import time

from e2e.harness.kube import Namespace
from e2e.harness.release import Release
from e2e.harness.site import Site
from support.waiting import until

JOBS = 2000
ROW = "{seconds:7.0f}  {readyReplicas:4}  {desiredReplicas:7}  {backlog:7}  {reason}"


def main():
    with Site.open() as site:
        print("Installing the chart and examples/queuetypool.yaml.", flush=True)
        Release(Namespace.create(site.namespace.api, "queuety")).install()
        print("A first pod creates the tables, and goes again.", flush=True)
        pool = site.example_pool().settle(0)

        print(f"Dispatching {JOBS} jobs.\n\nSECONDS  PODS  DESIRED  BACKLOG  REASON", flush=True)
        pool.app.dispatch_many("send_receipt", ({"order_id": order} for order in range(JOBS)))
        started, shown = time.monotonic(), None

        def show_and_check():
            nonlocal shown
            status = pool.status()
            if status != shown:
                shown = status
                print(ROW.format(seconds=time.monotonic() - started, **{"backlog": ""} | status), flush=True)
            return status["replicas"] == 0 and pool.database.count("completed") == JOBS

        until(show_and_check, timeout=300)
        print(f"\nAll {JOBS} jobs completed, and the pool is back at zero pods.")


if __name__ == "__main__":
    main()
