"""Jobs that save checkpoints and do steps once. Each value names the claim that made it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from chaos import terms
from chaos.journal import Journal, fail_at_first, note_step, recording
from chaos.latches import latch
from chaos.records import CHECKPOINT, Run, Step, StepKind
from queuety import Queuety, current_job
from queuety.features.steps.checkpoints import HandedBack

HELD = ("paged_once", "paged_async")  # these run in a pool that is about to be drained

_PAGES = 4


class Diary:
    """Tells the journal what one run finds, tries to save, and is told has been saved."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self._journal = journal
        self._run = run
        saved = current_job().saved
        self.page = int(saved.partition(":")[2]) if saved else 0
        self._note(StepKind.FOUND, CHECKPOINT, saved)

    @contextmanager
    def next_checkpoint(self) -> Iterator[str]:
        """Yields the value to save. A hand-back confirms it as a return does."""
        self.page += 1
        value = self.offer(CHECKPOINT)
        try:
            yield value
        except HandedBack:
            self.confirm(CHECKPOINT, value)
            raise
        self.confirm(CHECKPOINT, value)

    def offer(self, name: str) -> str:
        self._note(StepKind.OFFERED, name, value := f"{self._run.token}:{self.page}")
        return value

    def confirm(self, name: str, value: str) -> None:
        self._note(StepKind.CONFIRMED, name, value)

    def _note(self, kind: StepKind, name: str, value: str | None) -> None:
        note_step(self._journal, Step(self._run.job, self._run.token, kind, name, value))


def add_jobs(app: Queuety, journal: Journal) -> None:
    """With a `directory`, a job goes on for as long as its latch is there.

    The two names of `once` take turns, so a job meets each again, in the same attempt and in later ones.
    """

    def paged(key: int, seconds: float = 0, failures: int = 0, directory: str = "") -> None:
        with recording(journal, key) as run:
            job, diary = current_job(), Diary(journal, run)
            held = latch(directory, run) if directory else None
            while diary.page < _PAGES or (held and held.exists()):
                name = f"step {diary.page % 2}"
                diary.confirm(name, job.once(name, partial(diary.offer, name)))
                time.sleep(seconds)
                with diary.next_checkpoint() as value:
                    job.checkpoint(value)
                fail_at_first(failures)

    async def paged_async(key: int, seconds: float = 0, failures: int = 0, directory: str = "") -> None:
        with recording(journal, key) as run:
            job, diary = current_job(), Diary(journal, run)
            held = latch(directory, run) if directory else None
            while diary.page < _PAGES or (held and held.exists()):
                name = f"step {diary.page % 2}"
                diary.confirm(name, await job.aonce(name, partial(diary.offer, name)))
                await asyncio.sleep(seconds)
                with diary.next_checkpoint() as value:
                    await job.acheckpoint(value)
                fail_at_first(failures)

    app.job(paged, max_attempts=terms.MANY_ATTEMPTS)
    app.job(paged_async, max_attempts=terms.MANY_ATTEMPTS)
    app.job(paged, name="paged_once", max_attempts=1)
