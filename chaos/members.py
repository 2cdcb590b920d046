"""The callbacks of batches, and the jobs that only a batch has. Any other job may be a member too."""

import time
from pathlib import Path

from chaos import terms
from chaos.journal import Journal, PlannedFailure, fail_at_first, recording
from queuety import Queuety, current_job
from queuety.errors import DatabaseError, DatabaseUnavailable, NotFound, QueuetyError, UsageError
from queuety.features.batches.builder import Batch
from support.waiting import until


class BatchJobs:
    """A callback has the key of its batch's first member, and an added member has its parent's."""

    def __init__(self, app: Queuety, journal: Journal) -> None:
        def callback(batch_id: int) -> None:
            with recording(journal, int(current_job().metadata["key"])):
                pass

        self._app = app
        self._on_success = app.job(callback, name=terms.ON_SUCCESS, max_attempts=terms.MANY_ATTEMPTS)
        self._on_finish = app.job(callback, name=terms.ON_FINISH, max_attempts=terms.MANY_ATTEMPTS)
        _add_members(app, journal)

    def new_batch(self, key: int) -> Batch:
        return self._app.batch(
            str(key),
            on_success=self._on_success.options(metadata={"key": key}),
            on_finish=self._on_finish.options(metadata={"key": key}),
        )


def _add_members(app: Queuety, journal: Journal) -> None:
    @app.job
    def adding(key: int, seconds: float = 0, failures: int = 0) -> None:
        """It adds as its last act, when the batch is closest to its end."""
        with recording(journal, key):
            time.sleep(seconds)
            until(lambda: try_to_add({"parent": key, "failures": failures}), "a member is added")

    def try_to_add(payload: dict[str, int]) -> bool:
        """Returns whether there was an answer."""
        try:
            app.batches.add(current_job().batch_id, added, payload)
        except DatabaseUnavailable:
            return False
        except (DatabaseError, NotFound, UsageError):
            raise
        except QueuetyError:  # the batch has been cancelled, or this run has lost its claim
            pass
        return True

    @app.job
    def added(parent: int, failures: int) -> None:
        with recording(journal, parent):
            fail_at_first(failures)

    @app.job(max_attempts=2)
    def mendable(key: int, seconds: float = 0, directory: str = "") -> None:
        """It fails for as long as the directory is there."""
        with recording(journal, key):
            if directory and Path(directory).exists():
                raise PlannedFailure
            time.sleep(seconds)
