"""Boots User-Mode Linux and runs this folder's tests in it. The arguments go to pytest.

That kernel is an ordinary process. It reads the host's files, and has no network but its own loopback.
"""

import compileall
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil

from queuety import lifeline
from queuety.db.embedded import EmbeddedServer
from support import servers
from support.waiting import eventually

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
BOOT_SECONDS, RUN_SECONDS = 120, 1200


def main(arguments):
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    # Not TMPDIR, which may have spaces or lie under /dev: the kernel could not find its init there.
    with tempfile.TemporaryDirectory(prefix="queuety-kernel-", dir="/tmp") as name:
        folder = Path(name)
        prepare(folder, arguments)
        with kernel(folder) as process:
            fault = follow(process, folder / "shared/output")
        if fault or not (folder / "shared/status").exists():
            print((folder / "console").read_text(errors="replace")[-6000:], flush=True)
            return fault or "The kernel stopped before the tests had ended. Its last messages are above."
        return int((folder / "shared/status").read_text()) or missing_tests(folder / "shared/report.xml")


def prepare(folder, arguments):
    """Inside, the checkout is read-only and each new process is slow. So all that can be is done here."""
    for name in ("shared", "memory"):
        (folder / name).mkdir()
    for name in ("worker", "support", "tests/harness"):
        compileall.compile_dir(CHECKOUT / name, quiet=1)
    with EmbeddedServer(folder / "shared/server", servers.QUICK):
        pass
    pytest = [
        *(sys.executable, "-m", "pytest", "-v", "-p", "pytest_timeout", "-p", "no:cacheprovider"),
        *("--timeout=400", f"--junit-xml={folder}/shared/report.xml", str(HERE), *arguments),
    ]
    command = shlex.join(map(str, ["/bin/sh", HERE / "init.sh", folder, CHECKOUT, *pytest]))
    (folder / "init").write_text(f"#!/bin/sh\nexec {command}\n")
    (folder / "init").chmod(0o755)
    (folder / "shared/output").touch()


@contextmanager
def kernel(folder):
    """It is a group of processes, which also ends if this one is killed."""
    # They run by turns, and hand over at each system call. On one core the tests take a third less time.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    read_end, write_end = os.pipe()
    with (folder / "console").open("w") as console:
        process = subprocess.Popen(
            [
                *("linux.uml", "mem=1G", "root=/dev/root", "rootfstype=hostfs", "rootflags=/", "ro"),
                *(f"init={folder}/init", f"uml_dir={folder}", "con=null", "con0=null,fd:1", "ssl=null"),
            ],
            # Its memory is a file there. The default, /dev/shm, is often too small in a container.
            env=os.environ | {"TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            pass_fds=[read_end],
            start_new_session=True,
        )
    try:
        lifeline.tie(read_end, process.pid, signal.SIGKILL)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        eventually(lambda: not any(is_alive_in(process.pid, pid) for pid in psutil.pids()))
        os.close(read_end)
        os.close(write_end)


def is_alive_in(group, pid):
    with suppress(OSError, psutil.Error):
        return os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def follow(process, output):
    """Shows the output until the kernel stops. Returns the reason if it gives up before that."""
    began = time.monotonic()
    with output.open("rb") as stream:
        while True:
            has_stopped = process.poll() is not None
            shutil.copyfileobj(stream, sys.stdout.buffer)
            sys.stdout.flush()
            if has_stopped:
                return None
            patience, what = (RUN_SECONDS, "end") if stream.tell() else (BOOT_SECONDS, "start")
            if time.monotonic() > began + patience:
                return f"The tests did not {what} within {patience} s. The kernel's last messages are above."
            time.sleep(0.2)


def missing_tests(report):
    """pytest is content with tests that were skipped or only collected."""
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    if not cases or any(case.find("skipped") is not None for case in cases):
        return "A test was skipped, or none ran. Here that is a failure."
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
