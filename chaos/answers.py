"""Jobs that store a result, which names the claim that made it. They are also the ones that get cancelled."""

import asyncio
import time

from chaos import terms
from chaos.journal import Journal, fail_at_first, note_failed_call, recording
from chaos.latches import latch
from queuety import JobCancelled, Queuety

_POLL_SECONDS = 0.02


def add_jobs(app: Queuety, journal: Journal) -> None:
    """With a `directory`, a job stays for as long as its latch does."""

    def answer(key: int, seconds: float = 0, failures: int = 0, directory: str = "") -> str:
        with recording(journal, key) as run:
            time.sleep(seconds)
            held = latch(directory, run) if directory else None
            while held and held.exists():
                time.sleep(_POLL_SECONDS)
            fail_at_first(failures)
            return terms.result(run.handler, run.job, run.token)

    async def answer_async(key: int, seconds: float = 0, failures: int = 0, directory: str = "") -> str:
        with recording(journal, key) as run:
            await asyncio.sleep(seconds)
            held = latch(directory, run) if directory else None
            while held and held.exists():
                await asyncio.sleep(_POLL_SECONDS)
            fail_at_first(failures)
            return terms.result(run.handler, run.job, run.token)

    def failed(error: BaseException, key: int) -> None:
        note_failed_call(journal, key)

    for name in terms.ANSWERS:
        app.job(
            answer_async if name.endswith("_async") else answer,
            name=name,
            store_result=True,
            max_attempts=terms.MANY_ATTEMPTS,
            # A cancellation that was taken for a failure would bury the job at once, and call `failed`.
            give_up_on=(JobCancelled,),
            failed=failed,
        )
