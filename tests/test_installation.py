import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import yaml

import queuety
from queuety import __version__

ROOT = Path(__file__).parent.parent


def test_package_chart_and_images_have_one_version():
    chart = yaml.safe_load((ROOT / "charts/queuety/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    # The chart's image has the appVersion as its tag, and the manual names no other.
    assert not yaml.safe_load((ROOT / "charts/queuety/values.yaml").read_text())["image"]["tag"]
    manual = "".join(page.read_text() for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")))
    assert set(re.findall(r"queuety-(?:operator|worker):([\d.]+)", manual)) == {__version__}


def test_a_process_that_defines_jobs_loads_no_worker_driver_or_event_loop():
    program = "import queuety, sys; queuety.Queuety().job(lambda n: n, name='job'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True)
    others = {"kopf", "rich", "click", "psutil", "prometheus_client", "pymysql", "asyncio", "ssl"}
    ours = {f"queuety.{name}" for name in ("pool", "worker", "admin", "jobs.settlement")}
    assert (others | ours) & set(modules.split()) == set()


def test_every_public_name_can_be_imported_and_no_other():
    assert all(getattr(queuety, name) and name in dir(queuety) for name in queuety.__all__)
    assert not hasattr(queuety, "Batches")


FORK_DURING_FIRST_USE = """
import asyncio, os, signal, sys, threading, time, queuety

signal.alarm(20)
app, is_importing = queuety.Queuety(database_url=sys.argv[1]), threading.Event()
use = lambda: eval(sys.argv[2])

class SlowImport:
    def find_spec(self, name, path, target=None):
        if name.startswith("queuety.") and not is_importing.is_set():
            is_importing.set()
            time.sleep(0.3)

sys.meta_path.insert(0, SlowImport())
threading.Thread(target=use).start()
is_importing.wait()
if not os.fork():
    signal.alarm(10)
    os._exit(0 if use() else 1)
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.parametrize(
    "use", ["app.jobs", "app.dispatch('a')", "asyncio.run(app.adispatch('a'))", "app.worker()"]
)
def test_a_fork_during_another_threads_first_use_hangs_neither_side(sql, use):
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", FORK_DURING_FIRST_USE, sql.url, use], capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_annotations_of_the_apps_builders_resolve():
    hints = [
        typing.get_type_hints(each)["return"] for each in (queuety.Queuety.batch, queuety.Queuety.workflow)
    ]
    assert hints == [queuety.Batch, queuety.Workflow]
