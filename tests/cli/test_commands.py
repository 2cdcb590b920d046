import json
import shlex
import subprocess

import pytest

from support.ports import free_port
from support.waiting import eventually
from tests.harness.site import COMMAND, Site


def test_from_empty_database_to_finished_job(tmp_path, empty_schema):
    site = Site(tmp_path, empty_schema.url)
    site.fresh = True  # so that a command which relies on another's imports fails here
    for command in (("status",), ("dispatch", "task"), ("flush",), ("recover",), ("work", "--once")):
        (line,) = site.run(*command, expect=1).stderr.splitlines()
        assert "run `queuety migrate`" in line
    prefixed = {"table_prefix": "wp_queuety_", "app": None}
    assert "are now at version" in site.run("migrate", **prefixed).stdout
    assert "are up to date" in site.run("migrate", **prefixed).stdout
    assert site.run("dispatch", "task", "--queue=mail", **prefixed).stdout == "1\n"
    assert site.run("pause", "mail", **prefixed).stdout == "Paused mail.\n"
    assert site.run("--app=site_jobs:app", "flush", "--queue=a, mail", **prefixed).stdout == "Ran 0 jobs.\n"
    assert site.run("resume", "mail", **prefixed).stdout == "Resumed mail.\n"
    assert site.run("flush", "--queue=a, mail", "--app=site_jobs.py", **prefixed).stdout == "Ran 1 job.\n"


def test_many_workers_migrate_at_once(tmp_path, empty_schema):
    site = Site(tmp_path, empty_schema.url)
    workers = [site.start("work", "--migrate", "--once") for _ in range(4)]
    assert [worker.wait() for worker in workers] == [0] * 4


@pytest.mark.parametrize(
    ("args", "settings", "status", "message"),
    [
        (["work"], {"app": None}, 2, "pass --app module:attribute"),
        (["work", "--app=nowhere:app"], {}, 2, "there is no module nowhere"),
        (["work", "--app=site_jobs:task"], {}, 2, "try --app site_jobs:app"),
        (["work", "--app=broken"], {}, 2, "broken.py, line 1"),
        (["work"], {"worker_max_memory": "256M"}, 2, "give a number of MB"),
        (["work", "--min-workers=2"], {}, 2, "needs --max-workers"),
        (["work", "--min-workers=3", "--max-workers=2"], {}, 2, "is above"),
        (["work", "--workers=0"], {}, 2, "--workers"),
        (["work"], {"worker_sleep": "fast"}, 2, "QUEUETY_WORKER_SLEEP='fast'"),
        (["status"], {"database_url": None}, 2, "set QUEUETY_DATABASE_URL"),
        (["status"], {"database_url": "redis://u:hunter2@h/0"}, 2, "malformed"),
        (["work"], {"database_password": "hunter2"}, 1, "denied access"),
        (["flush"], {"database_ca": "absent.pem"}, 2, "absent.pem"),
        (["dispatch", "task", "--priority=soon"], {}, 2, "unknown priority"),
        (["dispatch", "task", "--delay=tomorrow"], {}, 2, "like 90, 5m"),
        (["dispatch", "task", "--payload={'a': 1}"], {}, 2, "not JSON"),
        (["dispatch", "task", '--payload={"tag": NaN}'], {}, 2, "not JSON"),
        (["dispatch", "task", '--payload={"seconds": "x"}'], {}, 2, "`seconds`"),
        (["dispatch", "task", "--payload=@absent.json"], {}, 2, "absent.json"),
        (["dispatch", "x" * 300], {}, 2, "at most 255"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line_and_writes_nothing(site, sql, args, settings, status, message):
    (site.directory / "broken.py").write_text("1 / 0\n")
    (line,) = site.run(*args, expect=status, **settings).stderr.splitlines()
    assert message in line
    assert "hunter2" not in line
    assert sql.count() == 0


def test_with_the_database_away_only_work_keeps_trying(site):
    away = f"mysql://u:hunter2@127.0.0.1:{free_port()}/d"
    for command in (("work", "--once"), ("flush",), ("status",), ("migrate",)):
        (line,) = site.run(*command, expect=1, database_url=away).stderr.splitlines()
        assert "cannot reach MySQL" in line
    worker = site.start("work", database_url=away)
    eventually(lambda: "(retrying)" in worker.log)
    assert worker.stop() == 0
    assert "hunter2" not in worker.log


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dispatch_reads_input_as_people_type_and_save_it(site, sql, encoding):
    (site.directory / "payload.json").write_bytes('{\r\n  "tag": "café"\r\n}\r\n'.encode(encoding))
    job_id = int(
        site.run("dispatch", "task", "--payload=@payload.json", "--priority=HIGH", "--delay=1h 5m").stdout
    )
    job = sql.job(job_id)
    assert (json.loads(job["payload"]), job["priority"]) == ({"tag": "café"}, 2)
    assert (job["available_at"] - job["created_at"]).total_seconds() == 3900


def test_status_counts_and_points_out(site, sql):
    site.pool(1)
    site.dispatch_many("task", [{"until": "go"}] * 3, concurrency_group="g", concurrency_limit=1)
    eventually(lambda: sql.value("SELECT busy FROM queuety_workers"))
    site.dispatch("task", delay=600)
    site.dispatch("task", after=sql.insert(handler="task", status="buried"))
    sql.insert(handler="\x1b[31mstranger")
    site.dispatch("task", queue="forgotten")
    default, forgotten = json.loads(site.run("status", "--format=json", app=None).stdout)["queues"]
    counted = ("ready", "blocked", "delayed", "running", "buried", "workers")
    assert [default[name] for name in counted] == [1, {"concurrency": 2}, 2, 1, 1, 1]
    assert (forgotten["ready"], forgotten["served"]) == (1, False)
    text = site.run("status", app=None).stdout
    assert r"default: 1 job with the unknown handler \x1b[31mstranger" in text
    assert "default: 1 job waiting for one that is buried or gone" in text
    assert "forgotten: no worker serves it" in text


def test_a_misspelt_setting_gets_a_warning_and_what_kubernetes_injects_gets_none(site):
    injected = {"service_host": "10.0.0.1", "port": "tcp://10.0.0.1:8080", "port_8080_tcp_addr": "10.0.0.1"}
    done = site.run("status", worker_max_job=5, resource_admission="True\n", **injected)
    assert (
        done.stderr
        == "warning: QUEUETY_WORKER_MAX_JOB is not a setting; did you mean QUEUETY_WORKER_MAX_JOBS?\n"
    )


def test_an_app_may_be_named_by_its_path(site, tmp_path_factory):
    site.dispatch("task")
    app, site.directory = site.directory / "site_jobs.py", tmp_path_factory.mktemp("elsewhere")
    assert site.run("flush", f"--app={app}:app").stdout == "Ran 1 job.\n"


def test_a_reader_that_goes_away_fails_no_job(site, sql):
    site.define("app.job(lambda: print('x' * 100), name='talk', queue='loud', max_attempts=1)")
    site.dispatch_many("talk", [{}] * 50, queue="loud")
    assert "pass --queue=loud,default" in site.run("flush").stderr
    command = f"{shlex.join(COMMAND)} flush --queue=loud | head -1"
    subprocess.run(command, shell=True, cwd=site.directory, env=site.environment(), check=True)
    assert sql.count("status = 'completed' AND attempts = 1") == 50


def test_pausing_a_name_that_nothing_has_gets_a_warning(site):
    site.dispatch("task", queue="mail")
    assert site.run("pause", "mail", "--handler=other").stderr == ""
    assert site.run("pause", "mial", "--handler=tsak").stderr.count("check its spelling") == 2


def test_unbuffered_output_survives_a_kill(site, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    site.define("app.job(lambda: (print('half a li', end=''), os._exit(1)), name='job', max_attempts=1)")
    site.dispatch("job", max_attempts=1)
    assert site.run("flush").stdout.startswith("half a li")
