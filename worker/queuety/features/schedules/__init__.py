"""Schedules: jobs that the workers dispatch at regular times."""

import reprlib
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Literal, cast, get_args

from queuety import checks
from queuety.errors import UsageError
from queuety.features.schedules.recurrence import Recurrence
from queuety.models import NewJob, fold

Overlap = Literal["allow", "skip"]

_SECOND = timedelta(seconds=1)


def checked_overlap(given: object) -> Overlap:
    if (word := str(given).strip().lower()) not in get_args(Overlap):
        raise UsageError(f"overlap must be allow or skip, not {reprlib.repr(given)}")
    return cast(Overlap, word)


class Schedule:
    """One in the app's code. `stored/` has those that are set at run time."""

    def __init__(
        self,
        name: str | None,
        make_job: Callable[[], NewJob],
        recurrence: Recurrence,
        overlap: Overlap,
        next_time: Callable[[datetime], datetime] | None = None,
        *,
        is_interval: bool = False,
    ) -> None:
        """`next_time` gives the first time after a moment, for a recurrence that has a `rule`.

        An interval's times depend on when it last ran, and any of them is right.
        """
        self._next_time = next_time
        self._is_interval = is_interval
        self.overlap = checked_overlap(overlap)
        # Made now for its errors, and again by the worker: a job given by name may be defined further down.
        self.handler = make_job().handler
        self.name = checks.schedule(self.handler if name is None else name)
        self.make_job = make_job
        self.recurrence = recurrence
        self.version = self.version_as(self.name)
        self.job_names: Callable[[], Sequence[str]] = tuple  # the registry puts in how to find them

    @property
    def aliases(self) -> tuple[str, ...]:
        """A schedule that is named after its job goes by the job's other names too."""
        names = self.job_names()
        others = tuple(name for name in names if fold(name) != fold(self.name))
        return others if len(others) < len(names) else ()

    def next_after(self, now: datetime, due: datetime | None = None) -> datetime:
        return self._next_time(now) if self._next_time else self.recurrence.next_after(now, due)

    def runs_at(self, due: datetime) -> bool:
        """False for a time that a process without the function has put in, as when it resumed this."""
        return not self._next_time or self._is_interval or self._next_time(due - _SECOND) < due + _SECOND

    def version_as(self, name: str) -> str:
        """Pods that differ on the name or the times keep a row each, and so do not fight over one."""
        return self.recurrence.digest(fold(name))
