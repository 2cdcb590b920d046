"""Is all well? What needs attention, and throughput, wait and failures over time."""

from collections.abc import Iterator
from dataclasses import dataclass

from flask import Blueprint, get_template_attribute, render_template, request, url_for
from markupsafe import Markup

from queuety import checks
from queuety.admin.overview import QueueStatus
from queuety.admin.queues import Overview, remarks
from queuety.scaling.sql.counts import COUNTED
from queuety.web import charts, parameters
from queuety.web.context import dashboard, now
from queuety.web.formatting import counted, duration

routes = Blueprint("overview", __name__)

# Each has its label, its steps, and the minutes of one step.
_PERIODS = {"1h": ("Hour", 60, 1), "6h": ("6 hours", 72, 5), "1d": ("Day", 72, 20), "7d": ("Week", 84, 120)}
_LONG_WAIT_SECONDS = 300
_LATE_SUMS_SECONDS = 120
_MOST_CONCERNS = 12


@dataclass(frozen=True, slots=True)
class Concern:
    tone: str
    text: str
    link: str | None = None
    url: str | None = None


@routes.get("/")
def index() -> str:
    period = checks.one_of("period", parameters.text(request.args, "period") or "1h", tuple(_PERIODS))
    queue = parameters.text(request.args, "queue")
    concerns = list(_concerns(seen := reading()))
    return render_template(
        "overview.html",
        seen=seen,
        concerns=concerns[:_MOST_CONCERNS],
        more_concerns=len(concerns[_MOST_CONCERNS:]),
        charts=dashboard().shared(
            ("charts", request.script_root, period, queue), lambda: _charts(period, queue)
        ),
        periods={name: label for name, (label, *_) in _PERIODS.items()},
        period=period,
        queue=queue,
        held=sum(sum(each.blocked.values()) for each in seen.queues),
        COUNTED=COUNTED,
    )


def reading() -> Overview:
    return dashboard().shared("queues", lambda: dashboard().app.queues.overview(brief=True))


def _charts(period: str, queue: str | None) -> Markup:
    _, steps, minutes = _PERIODS[period]
    series = dashboard().operations.history.series(queue, steps=steps, minutes=minutes)
    since = series.unsummed_since
    is_late = since and (now() - since).total_seconds() > _LATE_SUMS_SECONDS
    draw = get_template_attribute("charts.html", "draw")
    return Markup(draw(charts.of_attempts(series), since if is_late else None))


def _concerns(seen: Overview) -> Iterator[Concern]:
    for remark in remarks(seen):
        link = ("See the schedules", url_for("schedules.index")) if remark in seen.schedule_problems else ()
        yield Concern("bad", remark, *link)
    for queue in seen.queues:
        yield from _of_queue(queue)


def _of_queue(queue: QueueStatus) -> Iterator[Concern]:
    name, oldest = queue.queue, queue.oldest_wait_seconds
    if queue.paused:
        text = f"{name} is paused, with {counted(queue.ready, 'job', queue.capped)} waiting"
        yield Concern("warn", text, "Resume it on the Queues page", url_for("queues.index"))
    elif queue.served and oldest > _LONG_WAIT_SECONDS and (queue.ready or queue.blocked):
        text = f"{name}: a job has been waiting for {duration(oldest)}"
        yield Concern("warn", text, "See what holds it back", url_for("queues.index"))
    if queue.buried:
        jobs = counted(queue.buried, "buried job", queue.buried >= COUNTED)
        text = f"{name}: {jobs}, which no worker tries again until you retry or delete them"
        yield Concern("warn", text, "See them", url_for("jobs.index", queue=name, status="buried"))
