import time

from django_tasks import task

from benchmarks.harness.journal import Journal

journal = Journal.from_environment()


@task
def wait(number: int, seconds: float) -> None:
    started = time.monotonic()
    if seconds:
        time.sleep(seconds)
    journal.note(number, started)
