"""The harness's forks must pass for new interpreters, or the tests that run on them prove nothing."""

import json
import signal

import pytest

from tests.harness.constants import SHORTENED
from tests.harness.site import Site

REPORT = """
import atexit, json, os, signal, sys
atexit.register(print, "at exit", file=sys.stderr)
print(json.dumps({
    "arguments": [sys.argv[1:], sys.orig_argv[1:], __name__],
    "places": [os.getcwd(), sys.path],
    "variables": {name: value for name, value in os.environ.items() if name.startswith("QUEUETY_")},
    "input": sys.stdin.read(),
    "descriptors": sorted(os.listdir("/dev/fd")),
    "signals": [str(signal.getsignal(number)) for number in sorted(signal.valid_signals())],
}))
sys.exit(3)
"""


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, None)


@pytest.mark.parametrize("program", [["report.py"], ["-m", "report"]], ids=" ".join)
def test_a_fork_sees_what_a_new_interpreter_does(site, program):
    def report():
        done = site.run_python(*program, "an argument", stdin="typed", expect=3)
        return json.loads(done.stdout), done.stderr

    (site.directory / "report.py").write_text(REPORT)
    forked = report()
    site.fresh = True
    assert forked == report()


def test_a_death_by_a_signal_is_told(site):
    (site.directory / "dies.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    site.run_python("dies.py", expect=-signal.SIGKILL)


@pytest.mark.parametrize("wait", SHORTENED)
def test_each_shortened_wait_exists(site, wait):
    site.shorten(wait)
    site.run("--version")


def test_a_constant_that_does_not_exist_is_an_error(site, monkeypatch):
    monkeypatch.setitem(SHORTENED, "gone", {"queuety.GONE_SECONDS": 1})
    site.shorten("gone")
    assert "GONE_SECONDS" in site.run("--version", expect=1).stderr
