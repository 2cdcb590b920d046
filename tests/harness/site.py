"""A directory with an app in it, and real `queuety` processes that run there."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from queuety import Queuety
from support.ports import free_port
from support.waiting import eventually
from tests.harness.constants import SHORTENED
from tests.harness.forking import Forks

STANDARD_JOBS = Path(__file__).with_name("standard_jobs.py")
COMMAND = (sys.executable, "-m", "queuety")
FORKS = Forks("queuety")


class Site:
    """Its processes are forks that have Queuety imported. Under a wrapper, or with `fresh` set, they are
    new interpreters, as a test of start-up or of imports needs."""

    def __init__(self, directory, url):
        self.directory = directory
        self.url = url
        self.producer = Queuety(database_url=url)  # knows no job, like another program
        self.dispatch, self.dispatch_many = self.producer.dispatch, self.producer.dispatch_many
        self.fresh = False
        self._constants = {}
        self._started = []
        (directory / "site_jobs.py").write_text(STANDARD_JOBS.read_text())
        (directory / "journal").touch()

    def define(self, source):
        with (self.directory / "site_jobs.py").open("a") as module:
            module.write(textwrap.dedent(source))

    def shorten(self, wait):
        """For the processes that start from now on."""
        self._constants |= SHORTENED[wait]

    def environment(self, **settings):
        """A setting of None is left out."""
        settings = {"app": "site_jobs:app", "database_url": self.url, "worker_sleep": 0.1} | settings
        return (
            os.environ
            | {"PYTHONDONTWRITEBYTECODE": ""}
            | {f"QUEUETY_{k.upper()}": str(v) for k, v in settings.items() if v is not None}
        )

    def run(self, *args, expect=0, stdin=None, **settings):
        return self.run_python("-m", "queuety", *args, expect=expect, stdin=stdin, **settings)

    def run_python(self, *args, expect=0, stdin=None, **settings):
        """A script or `-m` and a module, to its end."""
        with ExitStack() as stack:
            given, *outputs = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3))
            given.write(stdin or "")
            given.seek(0)
            process = self._launch(args, settings, given, *outputs)
            stack.callback(Started(process, None, None).kill)
            status = process.wait(timeout=90)
            for output in outputs:
                output.seek(0)
            done = subprocess.CompletedProcess(args, status, *(output.read() for output in outputs))
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    def start(self, *args, metrics=False, wrapper=(), **settings):
        port = free_port() if metrics else None
        log = self.directory / f"process-{len(self._started)}.log"
        args = ["-m", "queuety", *args, *([f"--metrics-port={port}"] if port else [])]
        with Path(os.devnull).open() as nothing, log.open("w") as output:
            process = self._launch(args, settings, nothing, output, output, wrapper)
        self._started.append(started := Started(process, log, port))
        return started

    def _launch(self, args, settings, stdin, stdout, stderr, wrapper=()):
        environment = self.environment(**settings)
        options = {
            "cwd": self.directory,
            "env": environment,
            "stdin": stdin,
            "stdout": stdout,
            "stderr": stderr,
        }
        if self.fresh or wrapper or not FORKS.can_have(environment):
            assert not self._constants, "only a fork can have its waits shortened"
            return subprocess.Popen([*wrapper, sys.executable, *args], **options)
        return FORKS.start(args, constants=self._constants, **options)

    def pool(self, workers, *args, **settings):
        """Returns once all of its children are polling."""
        pool = self.start("work", f"--workers={workers}", *args, metrics=True, **settings)
        eventually(lambda: pool.status("/readyz") == 200 and len(pool.family()) > workers + 1)
        return pool

    def notes(self, event=None, **match):
        text = (self.directory / "journal").read_text()
        notes = map(json.loads, text[: text.rfind("\n") + 1].splitlines())
        return [n for n in notes if event in (None, n["event"]) and match.items() <= n.items()]

    def await_notes(self, event, count=1, timeout=30, **match):
        eventually(lambda: len(self.notes(event, **match)) >= count, timeout)
        return self.notes(event, **match)

    def release(self, name="go"):
        (self.directory / name).touch()

    def most_at_once(self, weight=lambda note: 1, **match):
        running = most = 0
        for note in sorted(self.notes(**match), key=lambda note: note["time"]):
            running += {"start": 1, "end": -1}.get(note["event"], 0) * weight(note)
            most = max(most, running)
        return most

    def close(self):
        for started in self._started:
            started.kill()
            print(f"--- {started.log_file.name}\n{started.log[-6000:]}")
        self._started.clear()
        if self.url:
            self.producer._database.close()


class Started:
    def __init__(self, process, log_file, port):
        self.process = process
        self.log_file = log_file
        self.port = port

    @property
    def log(self):
        return self.log_file.read_text()

    def family(self):
        """The process, then its descendants from the oldest."""
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            return [parent, *sorted(parent.children(recursive=True), key=lambda child: child.pid)]
        return []

    def signal_all(self, number):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self):
        if self.process.poll() is None:
            self.signal_all(signal.SIGKILL)
            self.process.wait()

    def wait(self):
        return self.process.wait(timeout=60)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def _get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=2)

    def status(self, path):
        try:
            with self._get(path) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            return None

    def body(self, path):
        try:
            response = self._get(path)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.read().decode()

    def samples(self):
        with self._get("/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
