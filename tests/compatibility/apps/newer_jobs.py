"""The app of shared_jobs.py, with jobs that need version 2 of the tables."""

from pathlib import Path

from shared_jobs import app, work
from site_jobs import note

from queuety import current_job

app.job(work, name="fair", fair=True, concurrency_group=lambda tag: tag)


@app.job(store_result=True)
def double(number: int) -> int:
    return 2 * number


@app.job
def callback(batch_id: int) -> None:
    note("callback", batch_id=batch_id, metadata=dict(current_job().metadata))


@app.job(store_result=True, backoff=[3600])
def resumable() -> list:
    job = current_job()
    receipt = job.once("charge", lambda: work("charge") or "receipt 1")
    if not Path("go").exists():
        job.checkpoint({"page": 3})
        job.report(3, 10, "pages")
        raise RuntimeError("it broke")
    return [receipt, job.saved]


def leg(legs: int = 0) -> dict:
    work(f"relay {legs}")
    return {"legs": legs + 1}


old_leg, new_leg = (app.job(leg, name=f"{queue} leg", queue=queue) for queue in ("old", "new"))
relay = app.workflow("relay").then(old_leg).then(new_leg).then(old_leg).then(new_leg)
lenient = app.workflow("lenient").for_each(
    "numbers", double, into="doubles", on_error="continue", errors_into="errors"
)


def batch_with_callbacks():
    """Its callbacks have every option that a callback can have."""
    limits = {"concurrency_group": "mail", "concurrency_limit": 2, "cost_units": 3}
    labels = {"tags": ["report"], "metadata": {"for": "ada"}}
    options = {
        "queue": "later",
        "priority": "high",
        "max_attempts": 7,
        "order_key": "reports",
        "expires": 7200,
    }
    return app.batch("import", on_success=callback.options(**options, **limits, **labels), on_finish=callback)
