"""Sends COUNT debounced jobs, numbered from FIRST, from Queuety's connection or in its own `transactions`.

Each call that returns is noted in the journal at PATH. It prints a line for each that raises.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pymysql

from benchmarks.apps.scheduling import jobs
from benchmarks.harness.journal import Journal
from benchmarks.harness.stage import URL
from queuety.db.address import Address


def in_transaction(connection: "pymysql.Connection[pymysql.cursors.Cursor]", number: int) -> None:
    """As an application would: at the server's isolation level, after a read and a write of its own."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT MAX(number) FROM edits")
            cursor.execute("INSERT INTO edits VALUES (%s)", (number,))
        jobs.debounced.options(connection=connection).dispatch(number)
        connection.commit()
    except Exception:
        connection.rollback()
        raise


def send_all(send: Callable[[int], object], numbers: range, calls: Journal) -> None:
    for number in numbers:
        started = time.monotonic()
        try:
            send(number)
        except Exception as error:
            print(repr(error))
        else:
            calls.note(number, started)


def main(numbers: range, calls: Journal, *, transactions: bool) -> None:
    if not transactions:
        send_all(jobs.debounced.dispatch, numbers, calls)
        return
    to = Address.parse(os.environ[URL])
    with pymysql.connect(
        host=to.host, port=to.port, user=to.user, password=to.password, database=to.database
    ) as connection:
        send_all(partial(in_transaction, connection), numbers, calls)


if __name__ == "__main__":
    first, count, path, how = sys.argv[1:]
    main(range(int(first), int(first) + int(count)), Journal(Path(path)), transactions=how == "transactions")
