"""`make demo` shows what the README says that it does."""

import re
import subprocess
import sys


def test_it_shows_an_atomic_job_a_durable_job_and_a_tenants_limit(site):
    done = subprocess.run(
        [sys.executable, "demo.py"],
        cwd=site.directory,
        env=site.environment(app=None, database_url=None),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for said in (
        r"Attempts: 2\. Entries in the ledger: 1\.",
        r"It waits for the signal approved.*\n  After that signal it returns .*accounting",
        r"says: Its group \S*large is at its limit",
    ):
        assert re.search(said, done.stdout), done.stdout
