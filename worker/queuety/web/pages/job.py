"""One job: why it waits, what it was given and has returned, and each attempt."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
from flask import Blueprint, render_template, request, url_for
from werkzeug import Response

from queuety.admin.job_info import JobInfo, as_stored, shown_steps
from queuety.errors import NotFound, UsageError
from queuety.features.durable.model import Kind
from queuety.features.durable.signals import NOT_DELIVERED
from queuety.jobs import payloads
from queuety.jobs.payloads.masking import masked, masked_payload
from queuety.jobs.sql.logs import LogRow
from queuety.models import Priority
from queuety.web import actions, parameters
from queuety.web.context import dashboard
from queuety.web.replies import changed, unchanged, whole_json

routes = Blueprint("job", __name__, url_prefix="/jobs/<int:job_id>")

_MOST_ATTEMPTS = 30
_MOST_STEPS = 100
_PARTS = {
    "payload": "Payload",
    "result": "Result",
    "metadata": "Metadata",
    "saved": "Checkpoint",
    "once": "Done once",
}


@routes.get("")
def show(job_id: int, problem: str | None = None) -> tuple[str, int]:
    jobs = dashboard().app.jobs
    attempts = jobs.log(job_id, limit=_MOST_ATTEMPTS)[::-1]
    try:
        job, why = as_stored(jobs.get(job_id)), jobs.explain(job_id)
    except NotFound:
        if not attempts:
            raise
        return render_template("job_gone.html", job_id=job_id, attempts=attempts), 404
    values = {name: getattr(job, name) for name in _PARTS} | {
        "metadata": job.metadata or None,
        "once": job.once or None,
    }
    return render_template(
        "job.html",
        job=job,
        why=why,
        standing=_standing(job, attempts),
        has_followers=job.status in ("pending", "buried") and dashboard().operations.chosen.followers(job_id),
        priority=next((each.name.lower() for each in Priority if each == job.priority), job.priority),
        parts=[
            (name, _PARTS[name], _masked(name, value)) for name, value in values.items() if value is not None
        ],
        steps=[
            replace(step, data=_masked_data(step.name, step.data)) for step in shown_steps(job, _MOST_STEPS)
        ],
        signals=[step.name for step in job.steps if step.kind == Kind.SIGNAL and step.status == "waiting"],
        problem=problem,
        attempts=attempts,
        has_earlier_attempts=len(attempts) == _MOST_ATTEMPTS,
    ), 400 if problem else 200


@routes.get(f"/<any({', '.join(_PARTS)}, steps):part>.json")
def whole(job_id: int, part: str) -> Response:
    return whole_json(_masked(part, getattr(as_stored(dashboard().app.jobs.get(job_id)), part)))


def _standing(job: JobInfo, attempts: Sequence[LogRow]) -> object:
    """Only its latest attempt tells it from the same job, retried and buried again within a second."""
    return job.status, job.attempts, job.is_waiting, job.ended_at, attempts and attempts[0].id


def _its_standing(job_id: int) -> object:
    jobs = dashboard().app.jobs
    return _standing(jobs.get(job_id), jobs.log(job_id, limit=1))


def _its_standing_alone(job_id: int) -> object:
    """The page offers to cancel it at one click only while no other job would be cancelled with it."""
    return not dashboard().operations.chosen.followers(job_id) and _its_standing(job_id)


@actions.post(routes, "/retry", shown=_its_standing)
def retry(job_id: int) -> Response:
    if dashboard().app.jobs.retry(job_id):
        return changed(f"Job {job_id} is to run now.", url_for(".show", job_id=job_id))
    why = dashboard().app.jobs.explain(job_id)
    return unchanged(f"Job {job_id} was not retried. {why}", url_for(".show", job_id=job_id))


@actions.post(routes, "/signal", shown=None)  # a job takes only the first signal of a name
def signal(job_id: int) -> Response | tuple[str, int]:
    name, page = request.form.get("name", ""), url_for(".show", job_id=job_id)
    try:
        data = payloads.decode_value(parameters.text(request.form, "data") or "null", "data")
        if dashboard().app.jobs.signal(job_id, name, data):
            return changed(f"Sent {name} to job {job_id}.", page)
    except UsageError as problem:
        return show(job_id, str(problem))
    return unchanged(f"The signal {name} was not delivered: {NOT_DELIVERED}.", page)


@actions.post(routes, "/cancel", shown=_its_standing_alone)
def cancel(job_id: int) -> Response:
    if dashboard().app.jobs.cancel(job_id):
        return changed(f"Cancelled job {job_id}.", url_for(".show", job_id=job_id))
    return unchanged(f"Job {job_id} had already ended.", url_for(".show", job_id=job_id))


def _masked(part: str, value: object) -> object:
    if part == "steps":
        return [
            step | {"data": _masked_data(step["name"], step["data"])} for step in msgspec.to_builtins(value)
        ]
    return masked_payload(value) if part == "payload" else masked(value)


def _masked_data(step: str, data: object) -> object:
    return None if data is None else masked(data, name=step)
