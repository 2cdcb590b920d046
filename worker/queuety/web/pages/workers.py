"""Pools and their pods: what each runs, and why the pool has its size."""

from flask import Blueprint, render_template

from queuety.web.context import dashboard

routes = Blueprint("workers", __name__)


@routes.get("/workers")
def index() -> str:
    return render_template(
        "workers.html", pools=dashboard().shared("pools", dashboard().operations.pools.list)
    )
