"""Is all well? What needs attention, and throughput, wait and failures over time."""

from flask import Blueprint, get_template_attribute, render_template, request
from markupsafe import Markup

from queuety import checks
from queuety.admin.health import Concern, verdict
from queuety.admin.overview import Overview
from queuety.scaling.sql.counts import COUNTED
from queuety.web import charts, parameters
from queuety.web.context import dashboard, now

routes = Blueprint("overview", __name__)

# Each has its label, its steps, and the minutes of one step.
_PERIODS = {"1h": ("Hour", 60, 1), "6h": ("6 hours", 72, 5), "1d": ("Day", 72, 20), "7d": ("Week", 84, 120)}
_LATE_SUMS_SECONDS = 120
_MOST_CONCERNS = 12
TONES = {"problem": "bad", "warning": "warn"}


@routes.get("/")
def index() -> str:
    period = checks.one_of("period", parameters.text(request.args, "period") or "1h", tuple(_PERIODS))
    queue, handler = (parameters.text(request.args, name) for name in ("queue", "handler"))
    seen, concerns = reading()
    return render_template(
        "overview.html",
        seen=seen,
        concerns=concerns,
        MOST_CONCERNS=_MOST_CONCERNS,
        TONES=TONES,
        charts=dashboard().shared(
            ("charts", request.script_root, period, queue, handler), lambda: _charts(period, queue, handler)
        ),
        periods={name: label for name, (label, *_) in _PERIODS.items()},
        period=period,
        queue=queue,
        handler=handler,
        held=sum(sum(each.blocked.values()) for each in seen.queues),
        COUNTED=COUNTED,
    )


def reading() -> tuple[Overview, list[Concern]]:
    def read() -> tuple[Overview, list[Concern]]:
        return (seen := dashboard().app.queues.overview(brief=True)), verdict(seen)

    return dashboard().shared("queues", read)


def _charts(period: str, queue: str | None, handler: str | None) -> Markup:
    _, steps, minutes = _PERIODS[period]
    series = dashboard().operations.history.series(queue, steps=steps, minutes=minutes, handler=handler)
    since = series.unsummed_since
    is_late = since and (now() - since).total_seconds() > _LATE_SUMS_SECONDS
    draw = get_template_attribute("charts.html", "draw")
    return Markup(draw(charts.of_attempts(series), since if is_late else None))
