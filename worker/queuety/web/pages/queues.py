"""Each queue's backlog and what holds it back."""

from flask import Blueprint, render_template, request, url_for
from werkzeug import Response

from queuety.admin.health import Cause, Concern
from queuety.admin.overview import QueueStatus
from queuety.models import Reason
from queuety.scaling.sql.counts import COUNTED
from queuety.web import actions, parameters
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
_STATES = {
    Cause.NO_WRITES: ("no worker", "No worker can write to the database."),
    Cause.POOL: ("pool failing", "Its pool has a problem; see Workers."),
    Cause.NOT_READY: ("worker not ready", "A worker has an error that needs your action; see Workers."),
    Cause.UNSERVED: ("no worker", "No worker takes its jobs, and no pool starts one."),
    Cause.NOT_STARTING: ("no worker", "Its pool has started none."),
    Cause.UNKNOWN_HANDLER: ("unknown handler", "No worker has the code of some jobs."),
    Cause.PAUSED: ("paused", "No job starts until it is resumed."),
    Cause.SHORT_OF_CPU: ("short of CPU", "Some slots must stay empty."),
}


@routes.get("/queues")
def index() -> str:
    limits = dashboard().shared("limits", dashboard().operations.limits.read)
    seen, concerns = overview.reading()
    gravest = {queue: concern for concern in reversed(concerns) for queue in concern.queues}
    return render_template(
        "queues.html",
        queues=[(queue, *_state(queue, gravest.get(queue.queue))) for queue in seen.queues],
        closures=[(closure, _cause(closure.reason)) for closure in limits.closures[:_MOST_CLOSURES]],
        COUNTED=COUNTED,
    )


@actions.post(routes, "/queues/pause", shown=None)
def pause() -> Response:
    queue, handler, name = _named()
    dashboard().app.queues.pause(queue, handler=handler)
    return changed(f"Paused {name}. Jobs that are running finish.", url_for(".index"))


@actions.post(routes, "/queues/resume", shown=None)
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


def _state(queue: QueueStatus, concern: Concern | None) -> tuple[str, str, str]:
    """A tone, a word, and why its jobs wait. `concern` is the gravest that keeps them from starting."""
    if concern:
        cause = Cause.PAUSED if queue.paused else concern.cause
        return overview.TONES[cause.severity], *_STATES[cause]
    if not queue.served:
        return "plain", "no worker", "Its last is draining." if queue.workers else "No job waits for one."
    if queue.blocked:
        held = (f"{number(jobs, queue.capped)} by {_cause(why)}" for why, jobs in queue.blocked.items())
        return "warn", "held back", f"{', '.join(held)}."
    if queue.abandoned:
        return "warn", "recovering", f"{counted(queue.abandoned, 'job')} had a worker that is gone."
    if not (queue.ready or queue.running) and (keys := len(queue.blocking) + len(queue.holding_up)):
        return "warn", "held back", f"{counted(keys, 'order key')} held by a job that has failed."
    if not queue.ready:
        return ("busy", "working", "") if queue.running else ("good", "idle", "")
    if not queue.taking and queue.php_idle_seconds is None:
        return "warn", "starting", "Its pool has no worker yet."
    return "busy", "working", "All slots are busy." if queue.busy_slots >= queue.slots > 0 else ""
