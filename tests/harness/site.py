"""A directory with an app in it, and real `queuety` processes that run there."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from queuety import Queuety
from support.ports import free_port
from support.waiting import eventually

STANDARD_JOBS = Path(__file__).with_name("standard_jobs.py")
COMMAND = (sys.executable, "-m", "queuety")


class Site:
    def __init__(self, directory, url):
        self.directory = directory
        self.url = url
        self.producer = Queuety(database_url=url)  # knows no job, like another program
        self.dispatch, self.dispatch_many = self.producer.dispatch, self.producer.dispatch_many
        self._started = []
        (directory / "site_jobs.py").write_text(STANDARD_JOBS.read_text())
        (directory / "journal").touch()

    def define(self, source):
        with (self.directory / "site_jobs.py").open("a") as module:
            module.write(textwrap.dedent(source))

    def environment(self, **settings):
        """A setting of None is left out."""
        settings = {"app": "site_jobs:app", "database_url": self.url, "worker_sleep": 0.1} | settings
        return (
            os.environ
            | {"PYTHONDONTWRITEBYTECODE": ""}
            | {f"QUEUETY_{k.upper()}": str(v) for k, v in settings.items() if v is not None}
        )

    def run(self, *args, expect=0, stdin=None, **settings):
        done = subprocess.run(
            [*COMMAND, *args],
            cwd=self.directory,
            env=self.environment(**settings),
            capture_output=True,
            text=True,
            input=stdin,
            timeout=90,
        )
        assert done.returncode == expect, done.stderr
        return done

    def start(self, *args, metrics=False, wrapper=(), **settings):
        port = free_port() if metrics else None
        log = self.directory / f"process-{len(self._started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*wrapper, *COMMAND, *args, *([f"--metrics-port={port}"] if port else [])],
                cwd=self.directory,
                env=self.environment(**settings),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._started.append(started := Started(process, log, port))
        return started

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
