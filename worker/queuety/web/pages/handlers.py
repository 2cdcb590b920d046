"""Each handler's throughput, run time, wait and failures, beside the period before."""

import math

from flask import Blueprint, render_template, request

from queuety import checks
from queuety.features.summaries.trends import Comparison
from queuety.models import fold
from queuety.web import parameters
from queuety.web.context import dashboard

routes = Blueprint("handlers", __name__)

_PERIODS = {
    "5m": ("5 minutes", 5),
    "15m": ("15 minutes", 15),
    "1h": ("Hour", 60),
    "6h": ("6 hours", 360),
    "1d": ("Day", 1440),
}
_MOST_SHOWN = 100


@routes.get("/handlers")
def index() -> str:
    period = checks.one_of("period", parameters.text(request.args, "period") or "1h", tuple(_PERIODS))
    text, history = parameters.text(request.args, "text") or "", dashboard().operations.history
    every = dashboard().shared(("handlers", period), lambda: history.handlers(_PERIODS[period][1]))
    found = sorted((each for each in every if fold(text) in fold(each.handler)), key=_worst_first)
    return render_template(
        "handlers.html",
        handlers=[(each, _changes(each)) for each in found[:_MOST_SHOWN]],
        more=len(found[_MOST_SHOWN:]),
        periods={name: label for name, (label, _) in _PERIODS.items()},
        period=period,
        text=text,
    )


def _changes(each: Comparison) -> dict[str, bool]:
    """Which figures are clearly worse than before."""
    now, before = each.now, each.before
    return {
        "failed": now.failures > 1 and now.share_failed > 2 * before.share_failed + 0.02,
        "run": bool(before.runs) and now.mean_run_ms > 2 * before.mean_run_ms + 20,
        "wait": bool(before.waits) and now.mean_wait_ms > 2 * before.mean_wait_ms + 1000,
    }


def _worst_first(each: Comparison) -> tuple[float, ...]:
    """Those that have got worse, and then those that take the most time."""
    worse, now = _changes(each), each.now
    slowed = math.log((now.mean_run_ms + 1) / (each.before.mean_run_ms + 1))
    return (
        -now.share_failed * worse["failed"],
        -slowed * worse["run"],
        -worse["wait"],
        -now.run_ms,
        -now.attempts,
    )
