"""Workflow runs, and a drawing of each one's steps."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from flask import Blueprint, render_template, request, url_for
from werkzeug import Response

from queuety.errors import PayloadError
from queuety.features.workflows.listing import STATUSES, RunSummary, StageInfo
from queuety.features.workflows.sql.parts import Part
from queuety.features.workflows.sql.runs import Status
from queuety.jobs import payloads
from queuety.jobs.payloads.masking import MASK, looks_secret, masked_payload
from queuety.web import actions, parameters
from queuety.web.context import dashboard
from queuety.web.formatting import counted
from queuety.web.replies import changed, log_change, unchanged, whole_json

routes = Blueprint("workflows", __name__, url_prefix="/workflows")

_MOST_JOBS_NAMED = 5


@dataclass(frozen=True, slots=True)
class Box:
    """A step in the drawing."""

    name: str
    status: str
    jobs: Sequence[Part] = ()
    items: Counter[str] = field(default_factory=Counter)  # by status
    note: str = ""


@routes.get("")
def index() -> str:
    name, status = parameters.text(request.args, "name"), parameters.text(request.args, "status")
    page = dashboard().operations.runs.page(
        name, status, parameters.PAGE, parameters.whole(request.args, "before")
    )
    return render_template("workflows.html", page=page, name=name, status=status, statuses=STATUSES)


@routes.get("/<int:run_id>")
def show(run_id: int, problem: str | None = None) -> str:
    run, parts, state = dashboard().operations.runs.show(run_id)
    stages = dashboard().operations.runs.stages(run_id)
    drawing = [
        [_past_items(stages, number, run, state)]
        if stage.continues and number < run.stage
        else _boxes(run, number, stage, parts)
        for number, stage in enumerate(stages)
    ]
    timer = parts[0].job_id if run.status is Status.WAITING and parts and parts[0].job_status else None
    return render_template(
        "workflow.html",
        run=run,
        drawing=drawing,
        waits_until=dashboard().app.jobs.get(timer).available_at if timer else None,
        signals=dashboard().operations.runs.awaited(run, stages),
        standing=_standing(run),
        state=_masked(state, stages),
        problem=problem,
    )


def _standing(run: RunSummary) -> object:
    """A run that goes on meanwhile is still the one to cancel."""
    return run.status.active or (run.status, run.stage, run.finished_at)


def _its_standing(run_id: int) -> object:
    return _standing(dashboard().operations.runs.show(run_id)[0])


def _its_signals(run_id: int) -> object:
    runs = dashboard().operations.runs
    return runs.awaited(runs.show(run_id)[0], runs.stages(run_id))


@routes.get("/<int:run_id>/state.json")
def state(run_id: int) -> Response:
    runs = dashboard().operations.runs
    return whole_json(_masked(runs.show(run_id)[2], runs.stages(run_id)))


def _masked(text: str, stages: Sequence[StageInfo]) -> object:
    """The errors of a for_each repeat its items."""
    state = masked_payload(text)
    for stage in stages:
        if isinstance(state, dict) and looks_secret(stage.items_of):
            errors = state.get(stage.errors_into)
            for error in errors if isinstance(errors, list) else ():
                if isinstance(error, dict) and "item" in error:
                    error["item"] = MASK
    return state


@actions.post(routes, "/<int:run_id>/signal", shown=_its_signals)
def signal(run_id: int) -> Response | tuple[str, int]:
    name = request.form.get("name", "")
    try:
        is_taken = dashboard().operations.runs.signal(
            run_id, name, payloads.decode(parameters.text(request.form, "data") or "{}")
        )
    except PayloadError as error:
        return show(run_id, str(error).replace("the payload", "the data")), 400
    page, run = url_for(".show", run_id=run_id), dashboard().app.workflows.get(run_id)
    if not is_taken:
        return unchanged(f"Run {run_id} has had the signal {name} already, so this one was dropped.", page)
    if run.status is Status.FAILED:
        log_change(f"Sent {name} to run {run_id}.")
        return unchanged(
            f"Run {run_id} has failed. It keeps the signal {name}, and gets it if you retry it.", page
        )
    return changed(f"Sent {name} to run {run_id}.", page)


@actions.post(routes, "/<int:run_id>/retry", shown=_its_standing)
def retry(run_id: int) -> Response:
    workflows, page = dashboard().app.workflows, url_for(".show", run_id=run_id)
    workflows.retry(run_id)
    if (run := workflows.get(run_id)).status is Status.FAILED:
        return unchanged(f"Run {run_id} failed again: {run.error}", page)
    return changed(f"Resumed run {run_id}.", page)


@actions.post(routes, "/<int:run_id>/cancel", shown=_its_standing)
def cancel(run_id: int) -> Response:
    dashboard().app.workflows.cancel(run_id)
    return changed(f"Cancelled run {run_id}.", url_for(".show", run_id=run_id))


def _past_items(stages: Sequence[StageInfo], number: int, run: RunSummary, state: str) -> Box:
    """Only the state tells how its items ended, and only until a later stage has used the same key."""
    stage, errors = stages[number], None
    if stage.errors_into not in {None, *(later.errors_into for later in stages[number + 1 : run.stage])}:
        with suppress(msgspec.DecodeError):  # it is encrypted
            errors = msgspec.json.decode(state, type=dict[str, object]).get(stage.errors_into or "")
    if not isinstance(errors, list):
        return Box(stage.steps[0], "ended", note="Some of its items may have failed.")
    note = f"It went past {counted(len(errors), 'failed item')}." if errors else ""
    return Box(stage.steps[0], "with errors" if errors else "completed", note=note)


def _boxes(run: RunSummary, number: int, stage: StageInfo, parts: Sequence[Part]) -> list[Box]:
    if number != run.stage:
        return [Box(name, "completed" if number < run.stage else "to come") for name in stage.steps]
    if stage.items_of is not None:
        left = sorted((part for part in parts if not part.done), key=lambda part: part.job_status or "~")
        return [Box(stage.steps[0], run.status, left[:_MOST_JOBS_NAMED], Counter(map(_status, parts)))]
    by_number = {} if run.status is Status.WAITING else {part.number: part for part in parts}
    return [
        Box(name, _status(part), [part]) if (part := by_number.get(position)) else Box(name, run.status)
        for position, name in enumerate(stage.steps)
    ]


def _status(part: Part) -> str:
    """The column has `failed` for a cancelled job, and a withdrawn job has no row."""
    if part.job_status is None:
        return "completed" if part.done else "cancelled"
    return "cancelled" if part.job_status == "failed" else part.job_status
