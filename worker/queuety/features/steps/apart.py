"""An attempt's steps in a test, where the app's connections do not lead to our tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from queuety.features.steps.records import Records
from queuety.models import CHECKPOINT, WHOLE_JOB


class RecordsApart(Records):
    """What an atomic step or job writes is kept back until its transaction has committed."""

    _before: dict[str, str] | None = None  # the values when that transaction began

    def join(self, name: str, text: str, connection: Any, *, is_chosen: bool) -> bool:
        if self._before is not None:
            self.values[name] = text
            return True
        if has_joined := (
            self.in_transaction(connection)
            if hasattr(connection, "atomic_blocks")
            else connection is not None
        ):
            self.save(name, text)
        return has_joined

    def in_transaction(self, connection: Any) -> bool:
        # Each test of Django's TestCase has a transaction, which the job would not have in a worker.
        return any(not block._from_testcase for block in getattr(connection, "atomic_blocks", ()))

    def goes_back_to(self, checkpoint: str | None) -> bool:
        if checkpoint is None or checkpoint == "null":
            return False
        self.save(CHECKPOINT, checkpoint)
        return True

    def begin(self, name: str, connection: Any) -> None:
        self._before = dict(self.values)

    def seal(self, name: str, text: str | None, connection: Any) -> None:
        self._time_limits.require_time_left()
        if name != WHOLE_JOB and text is not None:
            self.values[name] = text

    def committed_output(self) -> list[str | None]:
        return []

    def committed(self, name: str) -> None:
        before, self._before = self._before or {}, None
        for each, text in list(self.values.items()):
            if before.get(each) != text:
                self.save(each, text)

    def rolled_back(self) -> None:
        if self._before is not None:
            self.values, self._before = self._before, None

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        before = dict(self.values)
        try:
            yield
        except BaseException:
            self.values = before
            raise

    def is_half_done(self, name: str) -> bool:
        return False
