"""Huey on its SQL storage, with no results kept."""

import os

from huey.contrib.sql_huey import SqlHuey

from benchmarks.harness.journal import Journal

huey = SqlHuey(database=os.environ["BENCH_URL"], results=False)
journal = Journal.from_environment()


@huey.task()
def noop(number: int) -> None:
    journal.note(number)


def send(number: int) -> None:
    noop(number)
