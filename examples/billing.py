"""An atomic job, a durable job and a limit for each tenant. Serve it with `queuety --app billing:app dev`."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pymysql

from queuety import Queuety, current_job


@contextmanager
def transaction() -> Iterator[pymysql.Connection]:
    """With SQLAlchemy this is `Session.begin`, and Django needs none."""
    url = urlsplit(os.environ.get("QUEUETY_DATABASE_URL") or Path(".queuety/url").read_text().strip())
    login = {"user": url.username, "password": unquote(url.password or "")}
    with pymysql.connect(host=url.hostname, port=url.port, database=url.path[1:], **login) as connection:
        yield connection
        connection.commit()


app = Queuety(transaction=transaction)


@app.on_worker_start
def create_ledger() -> None:
    with transaction() as connection:
        connection.cursor().execute(
            "CREATE TABLE IF NOT EXISTS ledger (order_id INT, cents INT, KEY (order_id))"
        )


def entries(order_id: int) -> int:
    with transaction() as connection:
        return connection.cursor().execute("SELECT 1 FROM ledger WHERE order_id = %s", (order_id,))


@app.job
def send_receipt(order_id: int) -> None:
    time.sleep(0.2)  # stands in for the mail server


@app.job(atomic=True, backoff=[1])
def book_payment(order_id: int, cents: int) -> None:
    """Its first attempt fails after the write, which is therefore undone, and so is the dispatch."""
    current_job().connection.cursor().execute("INSERT INTO ledger VALUES (%s, %s)", (order_id, cents))
    send_receipt.dispatch(order_id)
    if current_job().attempt == 1:
        raise ConnectionError("the tax service did not answer")


@app.job(store_result=True)
def pay_out(supplier_id: int, cents: int) -> str:
    """While it waits, it holds no worker."""
    job = current_job()
    approval = job.wait_for("approved", timeout=3 * 86400)
    job.call("book", book_payment, order_id=-supplier_id, cents=-cents)
    return f"paid with the approval of {approval['by']}"


@app.job(concurrency_group=lambda tenant: f"tenant:{tenant}", concurrency_limit=2)
def import_products(tenant: str) -> None:
    time.sleep(1)
