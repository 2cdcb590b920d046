"""`manage.py migrate`, `manage.py queuety`, and a pool that names the app."""

import re
import signal

import httpx

from support.waiting import eventually

AS_A_POOL = "-m", "queuety", "--app=queuety.contrib.django:app"


def test_migrate_makes_the_tables_and_the_command_line_uses_them(make_project, empty_schema):
    project = make_project(empty_schema)
    project.write("settings.py", 'QUEUETY |= {"TABLE_PREFIX": "q_", "MIDDLEWARE": ["shop.jobs.Noting"]}')
    project.write("shop/jobs.py", "class Noting:\n    def handle(self, job, _): note('wrapped', **vars(job))")
    assert "Queuety's tables are now at version" in project.manage("migrate")
    assert (
        project.manage("queuety", "dispatch", "place", '--payload={"name": "a"}', "--settings=settings")
        == "1\n"
    )
    assert "Ran 1 job" in project.manage("queuety", "flush")
    assert project.notes("wrapped", name="a")
    assert project.manage("queuety", "inspect", "7", expect=1).startswith("error: there is no job 7")
    project.manage("flush", "--noinput")
    assert empty_schema.column("SELECT status FROM q_jobs") == ["completed"], (
        "only a test's tables are emptied"
    )


def test_a_pool_runs_the_tasks_that_it_has_imported_and_no_other(project, sql):
    project.write("unimported.py", "from shop.api import tasks\n@tasks.task\ndef stray(): pass")
    project.shell(
        "from shop.tasks import *; import unimported; unimported.stray.enqueue(); misbehave.enqueue('crash');"
        " elsewhere.using(backend='default').enqueue(); hold.enqueue('go')"
    )
    assert "set DJANGO_SETTINGS_MODULE" in project.python_run(*AS_A_POOL, "work", expect=2)
    pool = project.launch(
        *AS_A_POOL, "work", "--workers=2", DJANGO_SETTINGS_MODULE="settings", NOTE_SIGNALS="1"
    )
    project.await_notes("start")
    project.await_notes("finished", id="2", status="FAILED", errors=["JobFailed"], attempts=1)
    project.await_notes("finished", id="3", status="SUCCESSFUL")
    claim = sql.job(4)
    seen = project.shell(
        "from shop.tasks import *; r = hold.get_result('4'); print(r.status, *r.worker_ids, r.started_at)"
    )
    assert seen == f"RUNNING {claim['claimed_by']} {claim['claimed_at']}+00:00\n"
    assert sql.state(1) == ("pending", 0)
    assert "state=RUNNING" not in pool.log


def test_dev_uses_the_projects_database_and_reloads(make_project, empty_schema):
    project = make_project(empty_schema)
    dev = project.launch("manage.py", "queuety", "dev", "--web-port=0")
    eventually(lambda: "serves default,mail" in dev.log.replace(", ", ","), 60)
    project.dispatch("fresh", queue="mail")
    project.write("shop/jobs.py", "@app.job\ndef fresh(): note('fresh')")
    project.await_notes("fresh")
    dashboard = eventually(lambda: re.search(r"The dashboard is at (\S+)\n", dev.log))[1]
    assert "fresh" in httpx.get(f"{dashboard}jobs", trust_env=False).text
    dev.process.send_signal(signal.SIGINT)
    assert dev.wait() == 0
    assert not (project.directory / ".queuety").exists()
    assert project.variables["DB_PASSWORD"] not in dev.log
