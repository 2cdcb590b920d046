"""A database of each released format opens whole after `queuety migrate`, and its work goes on."""

import json
import re
from contextlib import closing
from textwrap import dedent
from types import SimpleNamespace

import pytest

from support.release import FORMATS
from support.waiting import eventually
from tests.compatibility.release import CURRENT, add_apps
from tests.features.webhooks.conftest import new_receiver  # noqa: F401
from tests.harness.schema import Schema
from tests.harness.site import Site

APPS = {1: "shared_jobs:app", 2: "newer_jobs:app"}
# Every other table has rows. These are PHP's, the operator's, or in use only for a moment.
MAY_BE_EMPTY = {"batches", "pool_reports", "lock_waiters", "batch_cancels"}


@pytest.fixture(scope="module", params=FORMATS, ids="format {}".format)
def stored(request, checkout, server, tmp_path_factory):
    """Written by its own release and migrated by today's code, once. Only one test may change it."""
    version, sql = request.param, Schema(server)
    code, app = checkout(FORMATS[version]), APPS[version]
    add_apps(directory := tmp_path_factory.mktemp("stored"))
    with closing(Site(directory, sql.url)) as site:
        output = code.python("write_format.py", str(version), "http://127.0.0.1/unsent", site=site, app=app)
        ids = SimpleNamespace(**json.loads(output.splitlines()[-1]))
        settings = {"app": app, "worker_lease": 1, "pool": "store/shop", "pod_template": "released"}
        lost = site.start("work", "--workers=2", "--queue=lost", wrapper=code.wrapper, **settings)
        for job_id in (ids.processing, ids.last_attempt):
            site.await_notes("start", id=job_id)
        eventually(lambda: version == 1 or ids.announced in sql.column("SELECT job_id FROM queuety_burials"))
        lost.kill()
        eventually(lambda: not sql.is_in_use())
        assert {note["package"] for note in site.notes() if "package" in note} == {code.package}

        def look(code):
            return SimpleNamespace(tables=tables(sql), rows=contents(sql), shown=shown(code, site, ids))

        before = look(code)
        site.run("migrate", app=None)
        yield SimpleNamespace(
            version=version, app=app, sql=sql, site=site, ids=ids, before=before, after=look(CURRENT)
        )
    sql.disconnect()


def tables(sql):
    definitions = (sql.rows(f"SHOW CREATE TABLE {name}")[0] for name in sql.column("SHOW TABLES"))
    return {row["Table"]: re.sub(r" AUTO_INCREMENT=\d+", "", row["Create Table"]) for row in definitions}


def contents(sql):
    return {table: sql.rows(f"SELECT * FROM {table}") for table in sql.column("SHOW TABLES")}


def shown(code, site, ids):
    commands = ["list --limit=200", "log --limit=200", "workflow list", "webhook list", "schedule list"]
    commands += [f"workflow show {run_id}" for name, run_id in vars(ids).items() if name.endswith("_run")]
    commands += [f"inspect {ids.buried}"]
    if hasattr(ids, "batch"):
        commands += ["batch list", f"batch show {ids.batch}", "list --tag=report:7"]
        commands += [f"inspect {job_id}" for job_id in (ids.result, ids.cancelled, ids.waiters[0])]
    answers = code.commands(site, [f"{command} --format=json" for command in commands])
    assert [answer for answer in answers.values() if answer["status"]] == []
    return {command: json.loads(answer["stdout"]) for command, answer in answers.items()}


def holds(whole, part):
    """Whether all of `part` is there. Columns, keys and rows may have been added."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(k in whole and holds(whole[k], v) for k, v in part.items())
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(holds(item, p) for item in whole) for p in part)
    return whole == part


@pytest.mark.parametrize(
    "damaged",
    [{}, {"jobs": [{"id": 1, "attempts": 2}]}, {"jobs": [{"id": 1}, {"id": 2}]}],
    ids=["table", "row", "column"],
)
def test_a_lost_part_would_be_found(damaged):
    assert not holds(damaged, {"jobs": [{"id": 1, "attempts": 2}, {"id": 2, "attempts": 0}]})


def test_migrating_keeps_every_value_of_every_row(stored):
    before = stored.before.rows
    assert {table.removeprefix("queuety_") for table, rows in before.items() if not rows} <= MAY_BE_EMPTY
    assert {job["status"] for job in before["queuety_jobs"]} >= {
        "pending",
        "processing",
        "completed",
        "buried",
    }
    assert max(row["version"] for row in before["queuety_migrations"]) == stored.version
    assert [table for table, rows in before.items() if not holds(stored.after.rows.get(table), rows)] == []


def test_migrating_gives_the_tables_of_a_new_database(stored, sql):
    assert stored.after.tables == tables(sql)


def test_a_released_migration_makes_the_tables_that_it_made_at_its_commit(stored, empty_schema):
    # `migrate` cannot be told where to stop, so it is stopped when it records that version.
    empty_schema.rows(stored.before.tables["queuety_migrations"])
    empty_schema.rows(
        "CREATE TRIGGER stop BEFORE INSERT ON queuety_migrations FOR EACH ROW"
        f" IF NEW.version = {stored.version}"
        " THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'far enough'; END IF"
    )
    stopped = stored.site.run("migrate", expect=1, app=None, database_url=empty_schema.url)
    assert "far enough" in stopped.stderr
    assert tables(empty_schema) == stored.before.tables


def test_the_commands_show_all_that_the_release_showed(stored):
    for command, old in stored.before.shown.items():
        assert old and holds(stored.after.shown[command], old), (command, old, stored.after.shown[command])


def test_unfinished_work_goes_on(stored, new_receiver):  # noqa: F811
    site, sql, ids, app = stored.site, stored.sql, stored.ids, stored.site.producer
    ran_before = len(site.notes("start"))
    receiver = new_receiver()
    sql.rows("UPDATE queuety_webhooks SET url = %s", receiver.url)
    sql.rows("UPDATE queuety_timetable SET next_at = UTC_TIMESTAMP()")
    site.release()
    newer = Version2(stored) if stored.version >= 2 else None
    assert site.dispatch("free", {"tag": "unique"}, unique=True, queue="later") == ids.unique
    site.dispatch_many("hourly", [{"tag": "hourly"}] * 5)
    queues = "--queue=default,later,steps,lost,paused,hooks,crashes"
    pool = site.pool(1, queues, "--concurrency=4", app=stored.app, worker_lease=1, pod_template="today")

    await_completed(sql, ids.unique, ids.processing)
    site.await_notes("end", tag="scheduled")
    site.await_notes("end", 2, tag="hourly")  # the release has used 8 of the 10 starts
    site.await_notes("failed", id=sql.value("SELECT MAX(id) FROM queuety_jobs WHERE handler LIKE '%failed%'"))
    waiting = (ids.delayed, ids.after, ids.paused, ids.retrying)
    assert [sql.state(job_id) for job_id in waiting] == [("pending", 0)] * 3 + [("pending", 1)]
    assert [app.workflows.get(run_id).status for run_id in (ids.waiting_run, ids.sleeping_run)] == [
        "waiting"
    ] * 2

    app.workflows.signal(ids.waiting_run, "go")
    sql.rows(
        "UPDATE queuety_jobs SET available_at = UTC_TIMESTAMP(), not_before = NULL"
        " WHERE run_id = %s AND status = 'pending'",
        ids.sleeping_run,
    )
    assert app.jobs.retry(ids.delayed) and app.jobs.retry(ids.retrying)
    app.queues.resume("paused")
    await_completed(sql, *waiting)
    for run_id in (ids.waiting_run, ids.sleeping_run, ids.running_run):
        assert final_state(app, run_id)["total"] == 14
    assert app.workflows.get(ids.running_run).state["by"] == "ada"
    more = newer.finish() if newer else []
    buried = [ids.last_attempt, ids.announced, *([newer.doomed] if newer else [])]
    eventually(lambda: len(receiver.requests) >= len(buried))
    assert pool.stop() == 0

    announced = [request.body["data"]["job_id"] for request in receiver.requests]
    assert sorted(announced) == buried
    assert all("X-Queuety-Signature" in request.headers for request in receiver.requests)
    ended = [sql.state(job_id) for job_id in (ids.processing, ids.last_attempt, ids.buried)]
    # A pool that is lost with several jobs costs them no attempt. But a job with only one never starts twice.
    assert ended == [("completed", 1), ("buried", 1), ("buried", 1)]
    assert [note["kind"] for note in site.notes("failed")] == ["JobFailed"] * (2 if newer else 1)
    assert sorted(note["tag"] for note in site.notes("start")[ran_before:]) == sorted(
        [
            *("after", "delayed", "hourly", "hourly", "paused", "processing", "scheduled", "unique"),
            *("square 1", "square 2", "square 2", "square 3", "square 3", *more),
        ]
    )


class Version2:
    """What only version 2 can store. Make it before any of today's workers starts."""

    def __init__(self, stored):
        self.site, self.sql, self.ids, self.app = stored.site, stored.sql, stored.ids, stored.site.producer
        app, ids = self.app, self.ids
        job = app.jobs.get(ids.result)
        assert (job.result, list(job.tags), job.metadata) == (42, ["report:7"], {"request": "a1"})
        job = app.jobs.get(ids.resumable)
        assert (job.saved, job.once) == ({"page": 3}, {"charge": "receipt 1"})
        assert (job.progress.done, job.progress.total, job.progress.message) == (3, 10, "pages")
        assert app.dispatch("free", {"tag": "last draft"}, unique="draft", debounce=0.01) == ids.debounced
        self.sql.rows("UPDATE queuety_jobs SET expires_at = UTC_TIMESTAMP() WHERE id = %s", ids.too_late)
        self.sql.rows("UPDATE queuety_expiries SET due_at = UTC_TIMESTAMP() WHERE job_id = %s", ids.too_late)
        self.errors = self._errors()
        self.doomed = app.dispatch("broken", queue="hooks")

    def _errors(self):
        return self.sql.column("SELECT failures FROM queuety_error_groups WHERE handler = 'broken'")

    def finish(self):
        """Returns the tags of the jobs that it expects to have started."""
        site, sql, ids, app = self.site, self.sql, self.ids, self.app
        assert {sql.state(job_id) for job_id in (*ids.waiters, ids.paused_handler)} == {("pending", 0)}
        assert app.jobs.retry(ids.head) and app.jobs.retry(ids.resumable)
        app.queues.resume(handler="other")
        await_completed(sql, *ids.waiters, ids.paused_handler, ids.debounced, ids.in_time)
        ordered = [note["id"] for note in site.notes() if note.get("id") in ids.waiters]
        assert ordered == sorted(ids.waiters * 2)
        assert app.jobs.result(ids.resumable, timeout=30) == ["receipt 1", {"page": 3}]
        eventually(lambda: app.jobs.get(ids.too_late).status == "cancelled")
        assert app.jobs.get(ids.cancelled).status == "cancelled"
        state = final_state(app, ids.lenient_run)
        assert (state["doubles"], [error["index"] for error in state["errors"]]) == ([2, None], [1])

        site.await_notes("callback")
        batch = app.batches.get(ids.batch)
        assert (batch.status, batch.completed, batch.buried, batch.success_job) == ("failed", 2, 1, None)
        assert app.batches.retry(ids.batch) == 1
        assert [note["metadata"] for note in site.await_notes("callback", 2)] == [{}, {"for": "ada"}]
        assert list(app.batches.results(ids.batch)) == [2, None, 4]
        job = app.jobs.get(app.batches.get(ids.batch).success_job)
        assert (job.queue, job.priority, job.max_attempts, list(job.tags)) == ("later", 2, 7, ["report"])
        assert (job.concurrency_group, job.concurrency_limit, job.cost_units) == ("mail", 2, 3)
        assert job.order_key == "reports"

        eventually(lambda: self._errors() == [self.errors[0] + 1])  # the same error joins the same group
        site.await_notes("end", tag="second tenant")
        return [
            *(f"ordered {n}" for n in range(3)),
            "paused handler",
            "last draft",
            "in time",
            "second tenant",
        ]


def await_completed(sql, *job_ids):
    eventually(lambda: all(sql.job(job_id)["status"] == "completed" for job_id in job_ids))


def final_state(app, run_id):
    eventually(lambda: app.workflows.get(run_id).status == "completed")
    return app.workflows.get(run_id).state


def test_the_json_in_rows_keeps_its_field_names(release, site, sql):
    """A batch's callbacks, a catalog, a workflow's plan and a schedule, as each side writes the same ones."""
    add_apps(site.directory)
    script = """
        from newer_jobs import batch_with_callbacks
        from shared_jobs import app, slow_sums, sums

        batch = batch_with_callbacks()
        batch.add("unknown")
        batch.dispatch(), sums.dispatch(), slow_sums.dispatch()
        app.worker().flush("idle")  # registers the schedules
        app.job(lambda: worker.stop(), name="stop", queue="idle").dispatch()
        (worker := app.worker()).run("idle")  # publishes the catalog
    """
    columns = {
        "job_batches": "on_success",
        "catalogs": "content",
        "flow_runs": "plan",
        "timetable": "content",
    }

    def written(code):
        code.python(
            "-c", dedent(script), site=site, pod_template="t", resource_group_cost_budgets='{"costly": 7}'
        )
        found = {
            t: list(map(json.loads, sql.column(f"SELECT {c} FROM queuety_{t}"))) for t, c in columns.items()
        }
        sql.truncate()
        return found

    old, new = written(release), written(CURRENT)
    for table in columns:
        assert old[table] and holds(new[table], old[table]), (old[table], new[table])
