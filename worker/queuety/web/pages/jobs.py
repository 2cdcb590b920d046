"""The list of jobs, with its filters in the URL."""

from uuid import UUID

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from queuety.admin.search import statuses_for
from queuety.errors import NotFound, UsageError
from queuety.jobs.changes import Verb
from queuety.jobs.sql.search import COUNTED
from queuety.models import STATUS_FILTERS
from queuety.web import parameters
from queuety.web.context import dashboard

routes = Blueprint("jobs", __name__)

VERBS: tuple[Verb, ...] = ("retry", "cancel", "delete")


@routes.get("/jobs")
def index() -> tuple[str, int]:
    operations, given = dashboard().operations, parameters.as_given(request.args)
    given.pop("whole_batch", None)
    shown: dict[str, object] = {"given": given, "statuses": STATUS_FILTERS, "COUNTED": COUNTED}
    try:
        only = parameters.job_filter(request.args)
        error = operations.history.error_group(only.error) if only.error else None
        page = operations.search.page(only, parameters.PAGE, parameters.whole(request.args, "before"))
    except (UsageError, NotFound) as problem:
        # With the form as it was typed, so that it can be corrected.
        status = 400 if isinstance(problem, UsageError) else 404
        return render_template("jobs.html", problem=str(problem), counts={}, **shown), status
    counts = {} if given.keys() - {"status"} else dashboard().shared("counts", operations.search.counts)
    shown["back"] = request.query_string.decode("latin-1")
    verbs = [verb for verb in VERBS if statuses_for(verb, only)]
    return render_template(
        "jobs.html", problem=None, page=page, error=error, counts=counts, verbs=verbs, **shown
    ), 200


@routes.get("/jobs/<uuid:tag>")
def by_uuid(tag: UUID) -> Response:
    """A task that has replaced itself has several jobs, and this is the latest."""
    for job in dashboard().app.jobs.list(tag=str(tag), limit=1, brief=True):
        return redirect(url_for("job.show", job_id=job.id))
    raise NotFound(f"there is no job for the task {tag}; it may not have been published yet, or be purged")
