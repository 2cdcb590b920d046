"""Runs the shop's jobs on the embedded database, shows the result, and ends."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import shop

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
    print("Starting `queuety --app shop:app dev`: a private database and a pool of workers.", flush=True)
    environment = os.environ | {"PYTHONPATH": str(Path(shop.__file__).parent)}
    with subprocess.Popen([*QUEUETY, "--app", "shop:app", "dev"], env=environment) as dev:
        try:
            wait_until(dev, queues)
            for order_id in range(1, 9):
                shop.send_receipt.dispatch(order_id=order_id)
            shop.charge_card.dispatch(order_id=1)  # fails once, on purpose
            for supplier_id in range(1, 4):
                shop.app.dispatch(shop.ImportProducts(supplier_id))
            wait_until(
                dev,
                lambda: not any(q["ready"] or q["blocked"] or q["delayed"] or q["running"] for q in queues()),
            )
            print(
                "\nAll 12 jobs have ended; the card was charged at the second attempt. `queuety status`:",
                flush=True,
            )
            subprocess.run([*QUEUETY, "status"], check=True)
        finally:
            dev.terminate()
    sys.exit(dev.returncode)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main()
