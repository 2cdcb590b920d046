"""`beat_schedule` as schedules that the workers run. Each makes a job that publishes its entry's task."""

import copy
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from celery import schedules
from celery.beat import BeatLazyFunc

from queuety.contrib.celery.host import Host
from queuety.contrib.celery.runs import Run
from queuety.errors import UsageError
from queuety.features.schedules import Schedule
from queuety.features.schedules.recurrence import Recurrence
from queuety.jobs import payloads
from queuety.jobs.definition import Definition
from queuety.models import NewJob, Priority

BEAT = "celery.beat"

_CLEANUP = "celery.backend_cleanup"
_ATTEMPTS = 5
_BACKOFF = (1, 5, 15, 60)
_KINDS = (schedules.schedule, schedules.crontab, schedules.solar)
_SECOND = timedelta(seconds=1)


def entries(host: Host) -> dict[str, Mapping[str, Any]]:
    app = host.celery
    found = dict(app.conf.beat_schedule or {})
    if app.conf.result_expires and app.conf.result_backend and not app.backend.supports_autoexpire:
        found.setdefault(_CLEANUP, {"task": _CLEANUP, "schedule": schedules.crontab("0", "4")})
    return found


def job(host: Host) -> Definition:
    def publish(entry: str, task: str) -> None:
        """An older release may lack the entry, so that is a failed attempt."""
        found = entries(host)[entry]
        args = [_now(each) for each in found.get("args") or ()]
        kwargs = {name: _now(each) for name, each in (found.get("kwargs") or {}).items()}
        options = dict(found.get("options") or {})
        options["headers"] = {**(options.get("headers") or {}), "celery_beat_task": True}
        known = host.celery.tasks.get(found["task"])
        run = Run()
        with run.holding():
            (known.apply_async if known else partial(host.celery.send_task, found["task"]))(
                args, kwargs, **options
            )
        run.end()

    return Definition(publish, {"name": BEAT, "backoff": _BACKOFF}, built_in=True)


def schedule(host: Host, name: str, entry: Mapping[str, Any]) -> Schedule:
    app, task = host.celery, entry["task"]
    times = schedules.maybe_schedule(entry["schedule"], entry.get("relative", False), app=app)
    if not any(type(times).is_due is kind.is_due for kind in _KINDS):
        raise UsageError(
            f"the entry {name} of beat_schedule decides by itself when it is due, so only `celery beat` can"
            " run it; set queuety_beat = False"
        )
    queue = host.queue_of(task, app.tasks.get(task), entry.get("options"))
    payload = payloads.encode({"entry": name, "task": task}).text
    row = NewJob(BEAT, payload, queue, Priority.URGENT, _ATTEMPTS, checked=True)
    is_interval = isinstance(times, schedules.schedule)
    if is_interval and not times.relative:
        return Schedule(name, lambda: row, Recurrence.of(None, times.run_every, "UTC"), "allow")
    recurrence = Recurrence(timezone=str(app.timezone), rule=repr(times))
    return Schedule(name, lambda: row, recurrence, "allow", _next(times), is_interval=is_interval)


def _next(times: Any) -> Callable[[datetime], datetime]:
    """By Celery's own rules, by which a crontab needs both its day of the month and its weekday."""

    def after(moment: datetime) -> datetime:
        fixed, local = copy.copy(times), moment.astimezone(times.tz)
        fixed.nowfun = lambda: local
        remaining: timedelta = fixed.remaining_estimate(local)
        return moment.astimezone(UTC) + (remaining if remaining > timedelta(0) else _SECOND)

    return after


def _now(argument: object) -> object:
    return argument() if isinstance(argument, BeatLazyFunc) else argument
