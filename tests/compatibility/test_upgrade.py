"""A database that the release wrote opens whole, and its unfinished work goes on."""

import json
import shutil
import textwrap
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from queuety.db import migrations
from queuety_operator.database.readings import Reader
from support.waiting import eventually
from tests.compatibility.release import CURRENT
from tests.harness.schema import Schema
from tests.harness.site import Site
from tests.kubernetes_operator.builders import pool
from tests.webhooks.conftest import new_receiver  # noqa: F401

APP = "shared_jobs:app"
HISTORY = """
    import json
    from queuety.cli import queuety
    from shared_jobs import app, sums

    def command(*words):
        queuety.main(words, standalone_mode=False)

    def free(tag, **options):
        return app.dispatch("free", {"tag": tag}, **options)

    command("migrate")
    ids = {"completed": free("completed"), "retrying": app.dispatch("mended_later")}
    ids["buried"] = app.dispatch("mended_later", max_attempts=1)
    app.dispatch_many("hourly", [{"tag": "before"}] * 8)
    ids["waiting_run"] = sums.dispatch({})
    app.worker().flush()

    ids["running_run"] = sums.dispatch({}, queue="steps")
    for _ in ("split", "the first square"):
        command("--app", "shared_jobs:app", "work", "--once", "--queue=steps")
    ids["delayed"] = free("delayed", delay=3600)
    ids["unique"] = free("unique", unique=True)
    ids["after"] = free("after", after=ids["delayed"])
    ids["paused"] = free("paused", queue="paused")
    ids["processing"] = app.dispatch("locked", {"tag": "processing", "until": "go"}, queue="lost")
    command("pause", "paused")
    command("schedule", "pause", "on hold")
    command("webhook", "add", "job.buried", "http://127.0.0.1/hook", "--secret=hush")
    print(json.dumps(ids))
"""


def new_site(directory, sql):
    shutil.copy(Path(__file__).with_name("shared_jobs.py"), directory)
    return closing(Site(directory, sql.url))


@pytest.fixture(scope="module")
def written(release, server, tmp_path_factory):
    """The release writes it once, and each test gets a copy."""
    sql = Schema(server)
    with new_site(tmp_path_factory.mktemp("written"), sql) as site:
        output = release.python("-c", textwrap.dedent(HISTORY), site=site, app=APP)
        settings = {"app": APP, "worker_lease": 1, "pool": "store/shop"}
        site.start("work", "--queue=lost", wrapper=release.wrapper, **settings)
        site.await_notes("start", tag="processing")
        eventually(lambda: sql.column("SELECT 1 FROM queuety_workers WHERE busy"))
        assert {note["package"] for note in site.notes()} == {release.package}
    yield SimpleNamespace(sql=sql, ids=SimpleNamespace(**json.loads(output.splitlines()[-1])))
    sql.disconnect()


@pytest.fixture
def ids(written):
    return written.ids


@pytest.fixture
def sql(written, empty_schema):
    for table in written.sql.column("SHOW TABLES"):
        empty_schema.rows(f"CREATE TABLE {table} LIKE {written.sql.name}.{table}")
        empty_schema.rows(f"INSERT INTO {table} SELECT * FROM {written.sql.name}.{table}")
    assert empty_schema.column("SELECT version FROM queuety_migrations") == [1]
    return empty_schema


@pytest.fixture
def site(tmp_path, sql):
    with new_site(tmp_path, sql) as site:
        yield site


def contents(sql):
    return {table: sql.rows(f"SELECT * FROM {table}") for table in sql.column("SHOW TABLES")}


def holds(whole, part):
    """Whether all of `part` is there. Columns, keys and rows may have been added."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(k in whole and holds(whole[k], v) for k, v in part.items())
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(holds(item, p) for item in whole) for p in part)
    return whole == part


def test_migrating_keeps_every_value_of_every_row(site, sql):
    before = contents(sql)
    assert {job["status"] for job in before["queuety_jobs"]} == {
        *("pending", "processing", "completed", "buried")
    }
    for table in ("logs", "locks", "rate_starts", "unique_keys", "flow_parts", "timetable", "webhooks"):
        assert before[f"queuety_{table}"], table
    site.run("migrate", app=None)
    assert sql.value("SELECT MAX(version) FROM queuety_migrations") == migrations.VERSION > 1
    assert holds(contents(sql), before)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM queuety_rate_starts LIMIT 1",
        "UPDATE queuety_jobs SET attempts = 0",
        "ALTER TABLE queuety_jobs DROP COLUMN run_alone",
        "DROP TABLE queuety_lock_waiters",
    ],
)
def test_a_migration_that_loses_something_would_be_found(sql, damage):
    before = contents(sql)
    sql.rows(damage)
    assert not holds(contents(sql), before)


def test_the_commands_show_all_that_the_release_showed(release, site, ids):
    commands = ["list", "log", "workflow list", f"workflow show {ids.running_run}", "webhook list"]
    commands += ["schedule list", f"inspect {ids.buried}"]
    script = (
        "import sys; from queuety.cli import queuety\n"
        "for line in sys.argv[1:]:\n"
        "    queuety.main([*line.split(), '--format=json'], standalone_mode=False); print(end='\\0')"
    )

    def shown(checkout):
        return map(json.loads, checkout.python("-c", script, *commands, site=site, app=None).split("\0")[:-1])

    before = shown(release)
    site.run("migrate", app=None)
    for command, old, new in zip(commands, before, shown(CURRENT), strict=True):
        assert old and holds(new, old), (command, old, new)


def test_dispatch_works_before_migrating(release, site, sql, ids):
    assert site.dispatch("free", {"tag": "unique"}, unique=True) == ids.unique
    first = site.dispatch("free", {"tag": "first"}, queue="early", unique=True)
    site.dispatch("free", {"tag": "second"}, queue="early", after=first)
    site.dispatch_many("grouped", [{"tag": "third"}], queue="early", after=first)
    script = "from shared_jobs import *; sums.dispatch({}, queue='early')"
    CURRENT.python("-c", script, site=site)

    assert release.queuety(site, "flush", "--queue=early", app=APP) == "Ran 7 jobs.\n"
    assert sql.column("SELECT version FROM queuety_migrations") == [1]


def test_the_operator_reads_the_same_before_and_after_migrating(site, sql):
    def read():
        reader = Reader(pool(queues=["default", "steps", "lost", "paused"]))
        reading, census = sql.database.run(reader.read), sql.database.run(lambda db: reader.census(db, []))
        return (
            {(lane.queue, lane.handler): lane.ready for lane in reading.backlog.lanes if lane.ready},
            set(reading.backlog.paused),
            [(worker.load.children, worker.load.busy) for worker in reading.workers],
            census.buried,
        )

    sql.rows("UPDATE queuety_workers SET lease_until = UTC_TIMESTAMP() + INTERVAL 1 HOUR WHERE busy")
    ready = {("default", "free"): 1, ("steps", "square"): 2, ("paused", "free"): 1}
    assert read() == (ready, {"paused"}, [(1, 1)], 1)
    migrations.migrate(sql.database, take_over=False)
    assert read() == (ready, {"paused"}, [(1, 1)], 1)


def test_unfinished_work_goes_on_after_migrating(site, sql, ids, new_receiver):  # noqa: F811
    def await_completed(*job_ids):
        eventually(lambda: all(sql.job(job_id)["status"] == "completed" for job_id in job_ids))

    receiver = new_receiver()
    sql.rows("UPDATE queuety_webhooks SET url = %s", receiver.url)
    site.run("migrate", app=None)
    site.release()
    assert site.dispatch("free", {"tag": "unique"}, unique=True) == ids.unique
    site.dispatch_many("hourly", [{"tag": "hourly"}] * 5)
    doomed = site.dispatch("mended_later", max_attempts=1)
    sql.rows("UPDATE queuety_timetable SET next_at = UTC_TIMESTAMP()")
    workers = site.pool(2, "--queue=default,steps,lost,paused", app=APP, worker_lease=1)

    runs = site.producer.workflows
    for run_id in (ids.waiting_run, ids.running_run):
        runs.signal(run_id, "go")
        eventually(lambda: runs.get(run_id).status == "completed")  # noqa: B023
        assert runs.get(run_id).state["total"] == 14
    await_completed(ids.unique, ids.processing)
    site.await_notes("end", tag="scheduled")
    site.await_notes("end", 2, tag="hourly")  # the release has used 8 of the 10 starts
    (request,) = eventually(lambda: receiver.requests)
    assert (request.body["data"]["job_id"], "X-Queuety-Signature" in request.headers) == (doomed, True)
    waiting = (ids.delayed, ids.after, ids.paused, ids.retrying)
    assert [sql.state(job_id) for job_id in waiting] == [("pending", 0)] * 3 + [("pending", 1)]

    site.run("retry", str(ids.delayed), str(ids.retrying), app=None)
    site.run("resume", "paused", app=None)
    await_completed(*waiting)
    assert workers.stop() == 0
    assert [sql.state(job_id) for job_id in (ids.processing, ids.buried)] == [("completed", 2), ("buried", 1)]
    assert sorted(note["tag"] for note in site.notes("start")) == [
        *("after", "delayed", "hourly", "hourly", "paused", "processing", "scheduled"),
        *("square 2", "square 3", "unique"),
    ]
