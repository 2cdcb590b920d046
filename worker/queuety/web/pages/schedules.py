"""Schedules, with their next and last runs, and adding, editing and deleting the stored ones."""

import json
from collections.abc import Mapping
from contextlib import suppress

from flask import Blueprint, render_template, request, url_for
from werkzeug import Response

from queuety import checks
from queuety.errors import NotFound, UsageError
from queuety.features.schedules import checked_overlap
from queuety.features.schedules.editor import UNKNOWN_JOB, Form
from queuety.features.schedules.listing import ScheduleInfo
from queuety.features.schedules.recurrence import Recurrence
from queuety.jobs import payloads
from queuety.jobs.payloads.masking import masked
from queuety.models import Priority
from queuety.web import actions, parameters
from queuety.web.context import dashboard
from queuety.web.parameters import PAGE, Given
from queuety.web.replies import Notice, changed, log_change, tell, unchanged

routes = Blueprint("schedules", __name__, url_prefix="/schedules")


@routes.get("")
def index() -> str:
    text, after = parameters.text(request.args, "text") or "", parameters.text(request.args, "after")
    editor = dashboard().operations.schedules
    found = dashboard().shared(("schedules", text, after), lambda: editor.search(text, PAGE + 1, after))
    # A name may have two rows, and both go on one page.
    shown = [each for n, each in enumerate(found) if n < PAGE or each.name == found[PAGE - 1].name]
    following = shown[-1].name if len(found) > PAGE else None
    jobs = dashboard().operations.search.dispatched([each.last_job for each in shown if each.last_job])
    rows = [(each, jobs.get(each.last_job or 0, each.last_at), _content(each)) for each in shown]
    return render_template("schedules.html", schedules=rows, text=text, following=following)


def _content(schedule: ScheduleInfo) -> object:
    return schedule.handler, schedule.queue, schedule.times, schedule.overlap, masked(schedule.payload)


def _edited(form: Form, schedule: ScheduleInfo) -> object:
    return _content(schedule), form.priority


def _its_form() -> object:
    with suppress(NotFound):
        return _edited(*dashboard().operations.schedules.form_of(_name()))
    return None


def _its_content() -> object:
    found, version = dashboard().operations.schedules.named(_name()), parameters.text(request.form, "version")
    return next((_content(each) for each in found if each.version == version), None)


@routes.get("/new")
def new() -> str:
    return _form({"timezone": "UTC"}, is_new=True)


@routes.get("/edit")
def edit() -> str:
    form, _ = dashboard().operations.schedules.form_of(request.args.get("name", ""))
    times = form.recurrence
    given = {
        "name": form.name,
        "handler": form.handler,
        "cron": times.cron or "",
        "timezone": times.timezone,
        "every": f"{times.every:f}".rstrip("0").rstrip(".") + "s" if times.every else "",
        "overlap": form.overlap,
        "queue": form.queue or "",
        "priority": "" if form.priority is None else checks.priority(form.priority).name.lower(),
    }
    return _form(given, is_new=False)


@actions.post(routes, "/new", shown=None)
def add() -> Response | tuple[str, int]:
    return _save(is_new=True)


@actions.post(routes, "/edit", shown=_its_form)
def change() -> Response | tuple[str, int]:
    return _save(is_new=False)


@actions.post(routes, "/delete", shown=_its_content)
def delete() -> Response:
    dashboard().operations.schedules.delete(name := _name())
    return changed(f"Deleted the schedule {name}.", url_for(".index"))


@actions.post(routes, "/pause", shown=None)
def pause() -> Response:
    dashboard().operations.schedules.pause(name := _name())
    return changed(f"Paused the schedule {name}.", _list_page())


@actions.post(routes, "/resume", shown=None)
def resume() -> Response:
    schedules, name = dashboard().operations.schedules, _name()
    was_paused = any(each.is_paused for each in schedules.named(name))
    schedules.resume(name)
    if not was_paused:
        return unchanged(f"Nothing was changed: the schedule {name} was not paused.", _list_page())
    return changed(f"Resumed the schedule {name}.", _list_page())


@actions.post(routes, "/run", shown=_its_content)
def run() -> Response:
    name, version = _name(), parameters.text(request.form, "version")
    if (job_id := dashboard().operations.schedules.run_version(name, version)) is None:
        return changed(f"A worker will now dispatch the job of {name}.", url_for(".index", text=name))
    return changed(f"The schedule {name} has made job {job_id}.", url_for("job.show", job_id=job_id))


def _name() -> str:
    return checks.schedule(request.form.get("name", ""))


def _list_page() -> str:
    """The one that the visitor was on."""
    form = request.form
    return url_for(".index", text=parameters.text(form, "text"), after=parameters.text(form, "after"))


def _form(given: Mapping[str, str], *, is_new: bool, problem: str | None = None) -> str:
    """The stored payload is shown masked, so the visitor types a whole new one or none."""
    stored = None if is_new else dashboard().operations.schedules.form_of(given.get("name", ""))
    info = stored[1] if stored else None
    return render_template(
        "schedule_form.html",
        given=given,
        is_new=is_new,
        content=info and _content(info),
        edited=stored and _edited(*stored),
        payload=info and masked(info.payload),
        priorities=[(each.name.lower(),) * 2 for each in Priority],
        problem=problem,
    )


def _save(*, is_new: bool) -> Response | tuple[str, int]:
    try:
        form = _read(request.form)
        is_known = dashboard().operations.schedules.save(form, is_new=is_new)
    except UsageError as problem:
        return _form(request.form, is_new=is_new, problem=str(problem)), 400
    log_change(done := f"{'Added' if is_new else 'Changed'} the schedule {form.name}.")
    notice = done if is_known else f"{done} But {UNKNOWN_JOB.format(form.handler)}."
    return tell(Notice(notice, is_good=is_known), url_for(".index", text=form.name))


def _read(given: Given) -> Form:
    cron, every = parameters.text(given, "cron"), parameters.text(given, "every")
    if (cron is None) == (every is None):
        raise UsageError("give either a cron expression or an interval")
    if every and checks.parse_seconds("the interval", every) is None:
        raise UsageError("the interval is not a length of time; write it like 90s, 5m or 1h30m")
    seconds = checks.parse_seconds("the interval", every) if every else None
    payload = parameters.text(given, "payload")
    return Form(
        checks.schedule(given.get("name", "")),
        checks.handler(given.get("handler", "")),
        payloads.decode(payload, json.loads) if payload else None,
        Recurrence.of(cron, seconds, (cron and parameters.text(given, "timezone")) or "UTC"),
        checked_overlap(parameters.text(given, "overlap") or "allow"),
        parameters.text(given, "queue"),
        parameters.text(given, "priority"),
    )
