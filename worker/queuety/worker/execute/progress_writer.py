"""Saving what a worker's running jobs report, all in one transaction and at most twice a second."""

import logging
import threading

from queuety.db.database import Database
from queuety.errors import DatabaseError
from queuety.jobs import progress
from queuety.jobs.context import Attempt
from queuety.jobs.sql import details
from queuety.models import OUR_THREADS

log = logging.getLogger("queuety")

_PAUSE_SECONDS = 0.6


class ProgressWriter:
    """An attempt's last report is saved with its outcome, so a job that ends quickly costs no write here."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._saved: dict[Attempt, progress.Report | None] = {}
        self._closed = threading.Event()
        self._started = threading.Lock()  # taken once, and never freed

    def watch(self, attempt: Attempt) -> None:
        """Called by the job, at its first report."""
        self._saved[attempt] = None
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._run, name=f"{OUR_THREADS}progress", daemon=True).start()

    def forget(self, attempt: Attempt) -> None:
        self._saved.pop(attempt, None)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(_PAUSE_SECONDS):
            try:
                self._write()
            except DatabaseError as error:
                log.debug("progress was not saved: %s", error)  # the heartbeat reports the cause

    def _write(self) -> None:
        news = {
            attempt: report
            for attempt, saved in self._saved.copy().items()
            if (report := attempt.report) and report != saved
        }
        if news:
            texts = {(each.claim.id, each.claim.token): progress.encode(news[each]) for each in news}
            self._database.transact(lambda db: details.report_progress(db, texts))
            self._saved |= news
        for attempt in [each for each in self._saved.copy() if each.has_ended]:
            self.forget(attempt)
