"""`manage.py migrate`, `manage.py queuety`, and a pool that names the app."""

import re
import signal

import httpx

from support.waiting import eventually
from tests.harness.rotation import RotatingLogin

AS_A_POOL = "-m", "queuety", "--app=queuety.contrib.django:app"

OWN_MIGRATE = """
from django.core.management.commands import migrate
from shop.journal import note

class Command(migrate.Command):
    def handle(self, *args, **options):
        note("own migrate")
        super().handle(*args, **options)
"""

CHECK_AND_PLAN = """
import io
from django.core.management import call_command
from django.db import connection
from queuety.db.migrations import VERSION

def migrate(*args):
    try:
        call_command("migrate", *args, stdout=(output := io.StringIO()))
    except SystemExit as ended:
        return ended.code, output.getvalue()
    return 0, output.getvalue()

assert migrate("--plan") == (0, "Planned operations:\\nqueuety\\n    Create Queuety's tables\\n")
migrate()
assert migrate("--check") == (0, "")
assert migrate("--plan", "--check") == (0, "Planned operations:\\n  No planned migration operations.\\n")
connection.cursor().execute("DELETE FROM queuety_migrations WHERE version > 1")
upgrade = f"Upgrade Queuety's tables from version 1 to {VERSION}"
assert migrate("--check") == (1, f"Not yet applied: {upgrade}.\\n")
assert migrate("--plan", "--check") == (1, f"Planned operations:\\nqueuety\\n    {upgrade}\\n")
assert "now at version" in migrate()[1]
"""

TOKENS = """
from pathlib import Path
from django.db.backends.mysql import base

class DatabaseWrapper(base.DatabaseWrapper):
    def get_connection_params(self):
        self.settings_dict["PASSWORD"] = Path("token").read_text()
        return super().get_connection_params()
"""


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


def test_check_and_plan_know_of_the_tables_and_extend_another_apps_migrate(make_project, empty_schema):
    project = make_project(empty_schema)
    project.write("settings.py", "INSTALLED_APPS.insert(0, INSTALLED_APPS.pop())")
    (project.directory / "shop/management/commands").mkdir(parents=True)
    project.write("shop/management/commands/migrate.py", OWN_MIGRATE)
    assert "Create Queuety's tables" in project.manage("migrate", "--check", expect=1)
    assert empty_schema.column("SHOW TABLES") == []
    project.shell(CHECK_AND_PLAN)
    assert len(project.notes("own migrate")) == 8


def test_a_pool_follows_a_password_that_the_backend_fetches(project, sql):
    (project.directory / "tokens").mkdir()
    project.write("tokens/base.py", TOKENS)
    project.write("settings.py", "DATABASES['default']['ENGINE'] = 'tokens'")
    assert "no issues" in project.manage("check"), "as in a build, which gets no token"
    with RotatingLogin(sql, project.directory) as login:
        pool = project.launch("manage.py", "queuety", "work", DB_USER=login.user)
        for _ in range(2):
            project.dispatch("query")
            eventually(lambda: not sql.count("status <> 'completed'"))
            login.rotate()
        assert pool.stop() == 0
    assert login.SECRET not in pool.log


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
    project.await_notes("finished", job=2, status="FAILED", errors=["JobFailed"], attempts=1)
    project.await_notes("finished", job=3, status="SUCCESSFUL")
    claim = sql.job(4)
    seen = project.shell(
        "from shop.tasks import *; r = hold.get_backend().get_result_of_job(4);"
        " print(r.status, *r.worker_ids, r.started_at)"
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
