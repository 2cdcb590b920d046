"""The files in examples/deploy, with only their directory and user changed."""

import getpass
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.waiting import eventually


@pytest.fixture
def installed(site):
    (site.directory / ".venv").symlink_to(sys.prefix)

    def install(name):
        text = (site.directory / "deploy" / name).read_text().replace("/srv/shop", str(site.directory))
        (path := site.directory / name).write_text(text.replace("ser=shop", f"ser={getpass.getuser()}"))
        return path

    return install


def test_supervisord_restarts_the_pool_and_lets_a_job_finish_when_it_stops(site, sql, installed):
    (main := site.directory / "main.conf").write_text(
        f"[supervisord]\nnodaemon=true\nchildlogdir={site.directory}\n[include]\nfiles={installed('supervisord.conf')}"
    )
    command = [Path(sys.executable).with_name("supervisord"), "-c", main]
    with subprocess.Popen(command, cwd=site.directory, env=site.environment()) as supervisord:
        try:
            eventually(lambda: sql.rows("SELECT 1 FROM queuety_workers"))
            (pool,) = psutil.Process(supervisord.pid).children()
            os.kill(pool.pid, signal.SIGKILL)
            eventually(lambda: len(sql.rows("SELECT 1 FROM queuety_workers")) == 2)
            job_id = site.dispatch("send_receipt", {"order_id": 1, "seconds": 2})
            eventually(lambda: sql.state(job_id) != ("pending", 0))
        finally:
            supervisord.terminate()
    assert sql.state(job_id) == ("completed", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
def test_systemd_finds_no_fault_in_the_unit(installed):
    done = subprocess.run(
        ["systemd-analyze", "verify", installed("queuety.service")], capture_output=True, text=True
    )
    assert (done.returncode, "queuety.service" in done.stderr) == (0, False), done.stderr


def test_the_cron_entry_works_the_queue_off(site, installed):
    site.dispatch("send_receipt", {"order_id": 7})
    (site.directory / "queuety.env").write_text(f"QUEUETY_DATABASE_URL='{site.url}'\n")
    command = installed("crontab").read_text().splitlines()[-1].removeprefix("* * * * * ")
    subprocess.run(["/bin/sh", "-c", command], env={"PATH": "/usr/bin:/bin"}, check=True)
    assert (site.directory / "queuety.log").read_text().endswith("Ran 1 job.\n")
