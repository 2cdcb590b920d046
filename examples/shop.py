"""A small shop's background work. Serve it with `queuety --app shop:app dev`."""

import time
from dataclasses import dataclass

from queuety import Priority, Queuety, current_job

app = Queuety()


@app.job
def send_receipt(order_id: int, seconds: float = 0.2) -> None:
    time.sleep(seconds)  # stands in for the mail server
    print(f"receipt sent for order {order_id}")


@app.job(priority=Priority.HIGH, backoff=[1])
def charge_card(order_id: int) -> None:
    if current_job().attempt == 1:
        raise ConnectionError("the payment provider did not answer")
    key = current_job().idempotency_key  # with it, the provider would ignore a repeat
    print(f"card charged for order {order_id}, with the key {key}")


@app.job(concurrency_group="suppliers", concurrency_limit=2)
@dataclass
class ImportProducts:
    supplier_id: int

    def handle(self) -> None:
        time.sleep(0.3)
        print(f"products imported from supplier {self.supplier_id}")

    def failed(self, error: BaseException) -> None:
        print(f"gave up on supplier {self.supplier_id}: {error}")
