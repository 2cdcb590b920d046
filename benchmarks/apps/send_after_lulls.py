"""Sends COUNT jobs of an APP, each within a second of the last one's end, and prints each one's wait."""

import importlib
import random
import sys
import time

from benchmarks.harness.journal import Journal
from support.waiting import until


def main(app: str, count: int) -> None:
    send = importlib.import_module(app).send
    journal = Journal.from_environment()

    def seconds_to_start(number: int) -> float:
        sent = time.monotonic()
        send(number)
        until(lambda: len(journal) > number, f"job {number} has run", pause=0.01)
        return journal.entries()[number].started - sent

    seconds_to_start(0)  # waits out the worker's start-up
    # One from each of `count` equal parts of a second: even, but in step with no worker's polling.
    lulls = [(part + random.random()) / count for part in range(count)]
    random.shuffle(lulls)
    for number, lull in enumerate(lulls, 1):
        time.sleep(lull)
        print(seconds_to_start(number))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
