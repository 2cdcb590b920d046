"""Dramatiq on Redis, with its default middleware."""

import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.harness.journal import Journal

dramatiq.set_broker(RedisBroker(url=os.environ["BENCH_URL"]))
journal = Journal.from_environment()


@dramatiq.actor
def noop(number: int) -> None:
    journal.note(number)


def send(number: int) -> None:
    noop.send(number)
