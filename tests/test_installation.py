import re
import subprocess
import sys
from pathlib import Path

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
