"""Leaves work of every kind in mid-flight, and prints its ids. It runs only on a release.

The arguments are the version of that release's tables, and a webhook's URL, to which nothing is sent yet.
"""

import json
import sys
from contextlib import suppress

from shared_jobs import app, slow_sums, sums

from queuety.cli import queuety

ids = {}


def command(*words):
    queuety.main(list(map(str, words)), standalone_mode=False)


def free(tag, **options):
    return app.dispatch("free", {"tag": tag}, **options)


def run_one(queue):
    command("work", "--once", f"--queue={queue}")


def version_1():
    ids["completed"] = free("completed")
    ids["retrying"] = app.dispatch("mended_later")
    ids["buried"] = app.dispatch("broken")
    app.dispatch_many("hourly", [{"tag": "before"}] * 8)
    ids["waiting_run"], ids["sleeping_run"] = sums.dispatch({}), slow_sums.dispatch({})
    app.worker().flush()

    ids["running_run"] = sums.dispatch({}, queue="steps")
    for _ in ("split", "the first square"):
        run_one("steps")
    app.workflows.signal(ids["running_run"], "go", {"by": "ada"})  # before the run waits for it
    ids["delayed"] = free("delayed", delay=3600)
    ids["unique"] = free("unique", unique=True, queue="later")
    ids["after"] = free("after", after=ids["delayed"])
    ids["paused"] = free("paused", queue="paused")
    ids["processing"] = app.dispatch("locked", {"tag": "processing", "until": "go"}, queue="lost")
    ids["last_attempt"] = app.dispatch("task", {"until": "go"}, queue="lost", max_attempts=1)
    command("pause", "paused")
    command("schedule", "pause", "on hold")
    command("webhook", "add", "job.buried", sys.argv[2], "--secret=hush")
    ids["announced"] = app.dispatch("broken", queue="hooks")
    run_one("hooks")  # its delivery is left waiting


def version_2():
    from newer_jobs import batch_with_callbacks, double, lenient, resumable

    ids["result"] = double.options(tags=["report:7"], metadata={"request": "a1"}).dispatch(21)
    ids["resumable"] = resumable.dispatch()
    ids["head"] = app.dispatch("mended_later", order_key="k")
    ids["waiters"] = [free(f"ordered {number}", order_key="k") for number in range(3)]
    app.dispatch("fair", {"tag": "first tenant"})
    batch = batch_with_callbacks()
    batch.add(double, {"number": 1})
    batch.add("mended_later", max_attempts=1)
    batch.add(double, {"number": 2}, queue="later")
    ids["batch"] = batch.dispatch()
    ids["hooked"] = app.dispatch("task", {"crash": True}, queue="crashes", max_attempts=1)
    app.worker().flush()

    ids["lenient_run"] = lenient.dispatch({"numbers": [{"number": 1}, {"number": 2}]}, queue="later")
    app.jobs.cancel(app.jobs.list(handler="double", limit=1)[0].id)
    app.jobs.cancel(ids.setdefault("cancelled", free("cancelled")))
    ids["debounced"] = free("first draft", unique="draft", debounce=3600)
    ids["in_time"], ids["too_late"] = (
        free(tag, expires=3600, queue="later") for tag in ("in time", "too late")
    )
    app.dispatch("fair", {"tag": "second tenant"}, queue="later")
    ids["paused_handler"] = app.dispatch("other", {"tag": "paused handler"})
    command("pause", "--handler=other")
    with suppress(SystemExit):
        run_one("crashes")  # its failed() is left waiting, as a job


command("migrate")
if sys.argv[1] != "1":
    version_2()
version_1()
print(json.dumps(ids))
