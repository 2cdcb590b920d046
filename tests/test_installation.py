import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.timeout(300)
def test_installed_from_git_outside_the_checkout_it_migrates_dispatches_and_works(tmp_path, empty_schema):
    def run(*command):
        environment = os.environ | {"QUEUETY_DATABASE_URL": empty_schema.url}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "-q", f"git+{ROOT.as_uri()}")
    shutil.copy(ROOT / "examples/shop.py", tmp_path)
    run("venv/bin/queuety", "migrate")
    run("venv/bin/python", "-c", "import shop; shop.send_receipt.dispatch(order_id=7)")
    assert run("venv/bin/queuety", "--app=shop:app", "flush") == "receipt sent for order 7\nRan 1 job.\n"


def test_a_producer_loads_no_worker():
    modules = subprocess.check_output(
        [sys.executable, "-c", "import queuety, sys; print(*sys.modules)"], text=True
    )
    heavy = {"kopf", "rich", "click", "psutil", "prometheus_client", "queuety.supervisor", "queuety.runner"}
    assert not heavy & set(modules.split())
