"""Runs a shop's jobs on the embedded database. On a terminal it goes on until Ctrl-C, with the dashboard."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import busy_shop

import billing

QUEUETY = [sys.executable, "-m", "queuety"]

Wait = Callable[[Callable[[], object]], None]

jobs = billing.app.jobs


def queues() -> list[dict[str, int]]:
    """Empty until the database is up."""
    done = subprocess.run([*QUEUETY, "status", "--format=json"], capture_output=True, check=False)
    return json.loads(done.stdout)["queues"] if done.returncode == 0 else []


def wait_until(dev: subprocess.Popen[bytes], condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 90
    while not condition():
        if dev.poll() is not None or time.monotonic() > deadline:
            sys.exit("The demo did not finish; see the lines above.")
        time.sleep(0.3)


def show_an_atomic_job(wait: Wait) -> None:
    job_id = billing.book_payment.dispatch(order_id=1, cents=4200)
    wait(lambda: jobs.get(job_id).status == "completed")
    print("\nAn atomic job books a payment, and fails after its write. Its retry writes again.")
    print(f"  Attempts: {jobs.get(job_id).attempts}. Entries in the ledger: {billing.entries(1)}.")


def show_a_durable_job(wait: Wait) -> None:
    job_id = billing.pay_out.dispatch(supplier_id=1, cents=99_000)
    wait(lambda: "signal" in jobs.explain(job_id))
    print(f"\nA durable job pays a supplier.\n  {jobs.explain(job_id)}")
    jobs.signal(job_id, "approved", {"by": "accounting"})
    print(f"  After that signal it returns {jobs.result(job_id, timeout=90)!r}.")


def show_a_tenants_limit(wait: Wait) -> None:
    *_, last = (billing.import_products.dispatch("large") for _ in range(200))
    small = billing.import_products.dispatch("small")
    wait(lambda: jobs.get(small).status == "completed" and "limit" in jobs.explain(last))
    print("\nOne tenant dispatches 200 jobs, and another then one. That one has completed.")
    print(f"  Of the last of the 200, `queuety inspect {last}` says: {jobs.explain(last)}")


def main() -> None:
    command = ["--app", "busy_shop:app", "dev", "--concurrency=10", "--max-workers=2"]
    print(f"Starting `queuety {' '.join(command)}`: a database, workers and the dashboard.", flush=True)
    environment = os.environ | {"PYTHONPATH": str(Path(busy_shop.__file__).parent)}
    # The jobs are many, so only errors are logged. And nobody wants to wait for a demo's jobs at its end.
    environment |= {"QUEUETY_LOG_LEVEL": "error", "QUEUETY_WORKER_SHUTDOWN_TIMEOUT": "1"}
    with subprocess.Popen([*QUEUETY, *command], env=environment, stdout=subprocess.DEVNULL) as dev:
        try:
            wait_until(dev, queues)
            for show in show_an_atomic_job, show_a_durable_job, show_a_tenants_limit:
                show(partial(wait_until, dev))
            busy_shop.start_the_day.dispatch()
            print("\n`queuety status`:", flush=True)
            subprocess.run([*QUEUETY, "status"], check=True)
            if sys.stdin.isatty():
                print("\nOpen the dashboard at the address above. Ctrl-C ends the demo.", flush=True)
                with suppress(KeyboardInterrupt):
                    dev.wait()
        finally:
            dev.terminate()
    sys.exit(dev.returncode)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main()
