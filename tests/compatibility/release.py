"""The released code, taken from git history."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.release import ROOT

_COMMANDS = """
import contextlib, io, json, runpy, sys

answers = {}
for line in sys.argv[1:]:
    sys.argv[1:], status, out, err = line.split(), 0, io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            runpy.run_module("queuety", run_name="__main__")
        except SystemExit as exit:
            status = exit.code
    answers[line] = {"status": status, "stdout": out.getvalue(), "stderr": err.getvalue()}
print(json.dumps(answers))
"""


class Checkout:
    """A tree of this project, and processes that import it instead of the installed one."""

    def __init__(self, root):
        self.root = root
        self.package = str(root / "worker/queuety")
        self.wrapper = ("env", f"PYTHONPATH={root / 'worker'}{os.pathsep}{root / 'operator'}")

    def python(self, *args, site=None, **settings):
        done = subprocess.run(
            [*self.wrapper, sys.executable, *args],
            cwd=site and site.directory,
            env=site.environment(**settings) if site else os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def commands(self, site, lines):
        """Runs many commands for the price of one start. Each gives its status, stdout and stderr."""
        return json.loads(self.python("-c", _COMMANDS, *lines, site=site, app=None))


CURRENT = Checkout(ROOT)


def add_apps(directory):
    shutil.copytree(Path(__file__).with_name("apps"), directory, dirs_exist_ok=True)
