import re
import subprocess
import sys
from pathlib import Path

import yaml

from queuety import __version__

ROOT = Path(__file__).parent.parent


def test_package_chart_and_images_have_one_version():
    chart = yaml.safe_load((ROOT / "charts/queuety/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    # The chart's image has the appVersion as its tag, and the manual names no other.
    assert not yaml.safe_load((ROOT / "charts/queuety/values.yaml").read_text())["image"]["tag"]
    manual = "".join(page.read_text() for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")))
    assert set(re.findall(r"queuety-(?:operator|worker):([\d.]+)", manual)) == {__version__}


def test_a_producer_loads_no_worker():
    modules = subprocess.check_output(
        [sys.executable, "-c", "import queuety, sys; print(*sys.modules)"], text=True
    )
    heavy = {"kopf", "rich", "click", "psutil", "prometheus_client", "queuety.pool", "queuety.worker"}
    assert not heavy & set(modules.split())
