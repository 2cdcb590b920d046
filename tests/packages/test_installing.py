"""Each way to install, outside the checkout. `make test-packages` runs these, since they download."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs.payloads import test_annotations

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(400)


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_installs_migrates_dispatches_and_works(tmp_path, empty_schema, pytestconfig, kind):
    def run(*command):
        environment = os.environ | {"QUEUETY_DATABASE_URL": empty_schema.url, "PYTHONPATH": ""}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    source = f"git+{ROOT.as_uri()}"
    if kind != "git":
        run(sys.executable, "-m", "build", f"--{kind}", "--outdir=dist", ROOT)
        (source,) = (tmp_path / "dist").iterdir()
    python = pytestconfig.getoption("wheel_python") if kind == "wheel" else sys.executable
    run(python, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python=venv/bin/python", "install", "-q", "--no-compile", source)
    shutil.copy(ROOT / "examples/shop.py", tmp_path)

    run("venv/bin/queuety", "migrate")
    run("venv/bin/python", "-c", "import shop; shop.send_receipt.dispatch(order_id=7)")
    assert run("venv/bin/queuety", "--app=shop:app", "flush") == "receipt sent for order 7\nRan 1 job.\n"
    if run("venv/bin/python", "-c", "import sys; print(sys.version_info >= (3, 14))") == "True\n":
        assert test_annotations.CURE in run("venv/bin/python", test_annotations.APP)
    assert list(tmp_path.glob("venv/lib/*/site-packages/queuety/py.typed"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/queuety/web/static/vendor/htmx.min.js"))
    assert not list(tmp_path.glob("venv/lib/*/site-packages/flask"))
    refusal = subprocess.run(["venv/bin/queuety", "web"], cwd=tmp_path, capture_output=True, text=True)
    assert (refusal.returncode, "its extra `web`" in refusal.stderr) == (1, True)
