"""Each queue's backlog and what holds it back."""

from flask import Blueprint, render_template, request, url_for
from werkzeug import Response

from queuety.admin.overview import QueueStatus
from queuety.models import Reason
from queuety.scaling.sql.counts import COUNTED
from queuety.web import parameters
from queuety.web.context import dashboard
from queuety.web.formatting import counted, number
from queuety.web.pages import overview
from queuety.web.replies import changed, unchanged

routes = Blueprint("queues", __name__)

_MOST_CLOSURES = 50
_CAUSES = {
    Reason.CONCURRENCY: "a concurrency limit",
    Reason.BUDGET: "a budget",
    Reason.RATE: "a rate limit",
    Reason.THROTTLE: "a rest after too many exceptions",
    Reason.LOCK: "a lock",
    Reason.PAUSED: "a pause",
    Reason.RECEIVER: "a failing webhook receiver",
}


@routes.get("/queues")
def index() -> str:
    limits = dashboard().shared("limits", dashboard().operations.limits.read)
    return render_template(
        "queues.html",
        queues=[(queue, *_state(queue)) for queue in overview.reading().queues],
        closures=[(closure, _cause(closure.reason)) for closure in limits.closures[:_MOST_CLOSURES]],
        COUNTED=COUNTED,
    )


@routes.post("/queues/pause")
def pause() -> Response:
    queue, handler, name = _named()
    dashboard().app.queues.pause(queue, handler=handler)
    return changed(f"Paused {name}. Jobs that are running finish.", url_for(".index"))


@routes.post("/queues/resume")
def resume() -> Response:
    queue, handler, name = _named()
    if dashboard().app.queues.resume(queue, handler=handler):
        return changed(f"Resumed {name}.", url_for(".index"))
    return unchanged(f"Nothing was changed: {name} was not paused.", url_for(".index"))


def _named() -> tuple[str | None, str | None, str]:
    queue, handler = parameters.text(request.form, "queue"), parameters.text(request.form, "handler")
    return queue, handler, " in ".join(filter(None, (handler, queue and f"the queue {queue}")))


def _cause(reason: Reason) -> str:
    return _CAUSES.get(reason, reason.replace("_", " "))


def _state(queue: QueueStatus) -> tuple[str, str, str]:
    """A tone, a word, and why its jobs wait."""
    if queue.paused:
        return "warn", "paused", "No job starts until it is resumed."
    if queue.ready and not queue.served:
        return "bad", "no worker", "Start a worker for this queue."
    if queue.unknown_handlers:
        return "bad", "unknown handler", f"No worker has {', '.join(queue.unknown_handlers)}."
    if queue.blocked:
        held = (f"{number(jobs, queue.capped)} by {_cause(why)}" for why, jobs in queue.blocked.items())
        return "warn", "held back", f"{', '.join(held)}."
    if not queue.ready:
        return ("busy", "working", "") if queue.running else ("good", "idle", "")
    if not queue.workers:
        return "warn", "starting", "Its pool has no worker yet."
    if queue.workers_short_of_cpu and queue.held_slots:
        return "warn", "short of CPU", f"{counted(queue.held_slots, 'slot')} must stay empty."
    return "busy", "working", "All slots are busy." if queue.busy_slots >= queue.slots else ""
