"""Batches and their progress. Their actions are those on many jobs."""

from flask import Blueprint, render_template, request

from queuety.admin.search import JobFilter
from queuety.web import parameters
from queuety.web.context import dashboard

routes = Blueprint("batches", __name__, url_prefix="/batches")

_BURIED_SHOWN = 10


@routes.get("")
def index() -> str:
    name, before = parameters.text(request.args, "name"), parameters.whole(request.args, "before")
    found = dashboard().app.batches.list(name=name, limit=parameters.PAGE + 1, before=before)
    return render_template(
        "batches.html", batches=found[: parameters.PAGE], has_more=len(found) > parameters.PAGE, name=name
    )


@routes.get("/<int:batch_id>")
def show(batch_id: int) -> str:
    batch = dashboard().app.batches.get(batch_id)
    buried, cancelled = (
        dashboard().operations.search.page(JobFilter(batch=batch.id, status=status), _BURIED_SHOWN)
        for status in ("buried", "cancelled")
    )
    return render_template(
        "batch.html",
        batch=batch,
        buried=buried.found,
        deleted=0 if buried.before else max(batch.buried - len(buried.found), 0),
        may_retry=any(page.found or page.before for page in (buried, cancelled)),
    )
