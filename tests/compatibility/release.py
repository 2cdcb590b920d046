"""The released code, taken from git history."""

import os
import subprocess
import sys

from support.release import ROOT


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
            env=site and site.environment(**settings),
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def queuety(self, site, *args, **settings):
        return self.python("-m", "queuety", *args, site=site, **settings)


CURRENT = Checkout(ROOT)
