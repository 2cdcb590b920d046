"""Runs a shop's jobs on the embedded database. On a terminal it goes on until Ctrl-C, with the dashboard."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import busy_shop

QUEUETY = [sys.executable, "-m", "queuety"]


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


def main() -> None:
    command = ["--app", "busy_shop:app", "dev", "--concurrency=10", "--max-workers=2"]
    print(f"Starting `queuety {' '.join(command)}`: a database, workers and the dashboard.", flush=True)
    environment = os.environ | {"PYTHONPATH": str(Path(busy_shop.__file__).parent)}
    # The jobs are many, so only errors are logged. And nobody wants to wait for a demo's jobs at its end.
    environment |= {"QUEUETY_LOG_LEVEL": "error", "QUEUETY_WORKER_SHUTDOWN_TIMEOUT": "1"}
    with subprocess.Popen([*QUEUETY, *command], env=environment, stdout=subprocess.DEVNULL) as dev:
        try:
            wait_until(dev, queues)
            busy_shop.start_the_day.dispatch()
            card = busy_shop.charge_card.dispatch(order_id=1)  # fails once, on purpose
            wait_until(dev, lambda: busy_shop.app.jobs.get(card).status == "completed")
            print("\nA card has been charged at the second attempt. `queuety status`:", flush=True)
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
