"""One job: why it waits, what it was given and has returned, and each attempt."""

from flask import Blueprint, render_template, url_for
from werkzeug import Response

from queuety.admin.job_info import as_stored
from queuety.admin.masking import masked, masked_payload
from queuety.errors import NotFound
from queuety.models import Priority
from queuety.web.context import dashboard
from queuety.web.replies import changed, unchanged, whole_json

routes = Blueprint("job", __name__, url_prefix="/jobs/<int:job_id>")

_MOST_ATTEMPTS = 30
_PARTS = {
    "payload": "Payload",
    "result": "Result",
    "metadata": "Metadata",
    "saved": "Checkpoint",
    "once": "Done once",
}


@routes.get("")
def show(job_id: int) -> tuple[str, int]:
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
        priority=next((each.name.lower() for each in Priority if each == job.priority), job.priority),
        parts=[
            (name, _PARTS[name], _masked(name, value)) for name, value in values.items() if value is not None
        ],
        attempts=attempts,
        has_earlier_attempts=len(attempts) == _MOST_ATTEMPTS,
    ), 200


@routes.get(f"/<any({', '.join(_PARTS)}):part>.json")
def whole(job_id: int, part: str) -> Response:
    return whole_json(_masked(part, getattr(as_stored(dashboard().app.jobs.get(job_id)), part)))


@routes.post("/retry")
def retry(job_id: int) -> Response:
    if dashboard().app.jobs.retry(job_id):
        return changed(f"Job {job_id} is to run now.", url_for(".show", job_id=job_id))
    why = "it is running, has completed or waits for another job, or its workflow run no longer needs it"
    return unchanged(f"Job {job_id} was not retried: {why}.", url_for(".show", job_id=job_id))


@routes.post("/cancel")
def cancel(job_id: int) -> Response:
    if dashboard().app.jobs.cancel(job_id):
        return changed(f"Cancelled job {job_id}.", url_for(".show", job_id=job_id))
    return unchanged(f"Job {job_id} had already ended.", url_for(".show", job_id=job_id))


def _masked(part: str, value: object) -> object:
    return masked_payload(value) if part == "payload" else masked(value)
