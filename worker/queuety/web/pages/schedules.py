"""Schedules, with their next and last runs."""

from flask import Blueprint, render_template, request, url_for
from werkzeug import Response

from queuety import checks
from queuety.web.context import dashboard
from queuety.web.replies import changed

routes = Blueprint("schedules", __name__, url_prefix="/schedules")


@routes.get("")
def index() -> str:
    schedules = dashboard().shared("schedules", dashboard().operations.schedules.stored)
    return render_template("schedules.html", schedules=schedules)


@routes.post("/pause")
def pause() -> Response:
    dashboard().operations.schedules.pause(name := _name())
    return changed(f"Paused the schedule {name}.", url_for(".index"))


@routes.post("/resume")
def resume() -> Response:
    dashboard().operations.schedules.resume(name := _name())
    return changed(f"Resumed the schedule {name}.", url_for(".index"))


@routes.post("/run")
def run() -> Response:
    job_id = dashboard().operations.schedules.run(name := _name())
    return changed(f"The schedule {name} has made job {job_id}.", url_for("job.show", job_id=job_id))


def _name() -> str:
    return checks.name("the schedule's name", request.form.get("name", ""), 255)
