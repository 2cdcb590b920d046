"""`app.schedules` and `app.limits` during a capture. They check their input, and keep it in memory."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from unittest.mock import patch

from queuety import checks
from queuety.admin import groups
from queuety.admin.groups import GroupInfo
from queuety.app import Queuety
from queuety.errors import NotFound, UsageError
from queuety.features.schedules import checked_overlap
from queuety.features.schedules.listing import ScheduleInfo
from queuety.features.schedules.recurrence import Recurrence
from queuety.features.schedules.stored import storable_options
from queuety.jobs import payloads
from queuety.jobs.dispatch import Recorder
from queuety.limits.sql.overrides import PARTS, Override
from queuety.models import NewJob, collate, fold


class _Schedules:
    """It has only those that were set during the capture."""

    def __init__(self, app: Queuety, recorder: Recorder) -> None:
        self._app = app
        self._recorder = recorder
        self._infos: dict[str, ScheduleInfo] = {}
        self._jobs: dict[str, NewJob] = {}

    def set(
        self,
        name: str,
        job: object,
        payload: Mapping[str, object] | None = None,
        *,
        cron: object = None,
        every: object = None,
        timezone: object = "UTC",
        overlap: object = "allow",
        queue: str | None = None,
        priority: int | str | None = None,
        connection: object = None,
    ) -> None:
        key, times = fold(name := checks.schedule(name)), Recurrence.of(cron, every, timezone)
        request, arguments = self._app._request(job, payload, {"queue": queue, "priority": priority})
        storable_options(request)
        row, earlier = request.recurring_row(arguments), self._infos.get(key)
        self._require_not_in_code(name)
        self._infos[key] = ScheduleInfo(
            *(name, str(times), row.handler, row.queue, checked_overlap(overlap)),
            *(earlier.state if earlier else "active", times.next_after(datetime.now(UTC)), None, None, True),
            *(payloads.decode(row.payload), times.cron, times.timezone, times.every),
        )
        self._jobs[key] = row

    def get(self, name: str, *, connection: object = None) -> ScheduleInfo:
        info = self._infos[self._key(name)]
        return replace(info, next_at=None) if info.state == "paused" else info

    def list(
        self,
        *,
        prefix: str = "",
        limit: int | None = None,
        after: str | None = None,
        connection: object = None,
    ) -> list[ScheduleInfo]:
        keys = sorted(key for key in self._infos if key.startswith(fold(prefix)) and key > fold(after or ""))
        return [self.get(key) for key in keys[:limit]]

    def delete(self, name: str, *, connection: object = None) -> None:
        self._require_not_in_code(name)
        del self._infos[self._key(name)]

    def pause(self, name: str, *, connection: object = None) -> None:
        self._change(name, state="paused")

    def resume(self, name: str, *, connection: object = None) -> None:
        self._change(name, state="active")

    def run(self, name: str, *, connection: object = None) -> int:
        in_code = self._app._registry.schedules.get(fold(name))
        job_id = self._recorder.record_job(in_code.make_job() if in_code else self._jobs[self._key(name)])
        self._change(name, last_job=job_id)
        return job_id

    def _change(self, name: str, **changes: Any) -> None:
        if fold(name) not in self._app._registry.schedules:
            self._infos[self._key(name)] = replace(self._infos[self._key(name)], **changes)

    def _require_not_in_code(self, name: str) -> None:
        if fold(name) in self._app._registry.schedules:
            raise UsageError(f"the schedule {name} is defined in the code; change it there")

    def _key(self, name: str) -> str:
        if (key := fold(checks.schedule(name))) not in self._infos:
            raise NotFound(f"no schedule {name} has been set during this capture")
        return key


class _Limits:
    def __init__(self) -> None:
        self._overrides: dict[str, tuple[str, Override]] = {}

    def set(
        self,
        group: str,
        *,
        concurrency: int | None = None,
        rate: object = None,
        by: str | None = None,
        connection: object = None,
    ) -> None:
        change = groups.Change.of(group, concurrency, rate, by)
        new = Override(None, None, change.by, datetime.now(UTC))
        _, earlier = self._overrides.get(collate(change.group), ("", new))
        self._overrides[collate(change.group)] = (
            change.group,
            replace(
                new,
                concurrency=earlier.concurrency if change.concurrency is None else change.concurrency,
                rate=(change.rate.capacity, change.rate.window or 0) if change.rate else earlier.rate,
            ),
        )

    def clear(
        self, group: str, *, only: str | None = None, by: str | None = None, connection: object = None
    ) -> bool:
        cleared: dict[str, Any] = dict.fromkeys(
            PARTS if only is None else [checks.one_of("limit", only, PARTS)]
        )
        if not (found := self._overrides.pop(key := collate(groups.checked_name(group)), None)):
            return False
        name, earlier = found
        if (left := replace(earlier, **cleared)).parts:
            self._overrides[key] = name, left
        return left != earlier

    def list(
        self, *, prefix: str = "", limit: int | None = None, connection: object = None
    ) -> list[GroupInfo]:
        found = (self._overrides[key] for key in sorted(self._overrides) if key.startswith(collate(prefix)))
        return [GroupInfo(name, each.concurrency, 0, each.rate, 0, 0, each) for name, each in found][:limit]


@contextmanager
def in_memory(app: Queuety, recorder: Recorder) -> Iterator[None]:
    """Method by method, for the async forms and for code that has kept `app.schedules` in a variable."""
    with ExitStack() as patches:
        for real, stand_in in (app.schedules, _Schedules(app, recorder)), (app.limits, _Limits()):
            for name in (name for name in vars(type(stand_in)) if not name.startswith("_")):
                patches.enter_context(patch.object(real, name, getattr(stand_in, name)))
        yield
