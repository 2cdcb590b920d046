"""What the commands do on a real terminal, and in a real shell."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import pytest

from queuety import __version__
from queuety.cli import queuety
from support.waiting import eventually
from tests.harness.site import COMMAND

COLOUR = re.compile(r"\x1b\[[0-9;]*3[0-7]m")


@contextmanager
def on_terminal(site, *args, **variables):
    """Gives the process, and a function that returns all that it has shown so far."""
    ours, theirs = pty.openpty()
    environment = (
        site.environment() | {"TERM": "xterm", "COLUMNS": "150", "LINES": "40", "NO_COLOR": ""} | variables
    )
    process = subprocess.Popen(
        [*COMMAND, *args],
        cwd=site.directory,
        env=environment,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    )
    os.close(theirs)
    seen = bytearray()

    def screen():
        with suppress(OSError):
            while select.select([ours], [], [], 0)[0] and (more := os.read(ours, 65536)):
                seen.extend(more)
        return seen.decode(errors="replace")

    try:
        yield process, screen
    finally:
        process.kill()
        process.wait()
        os.close(ours)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_top_is_live_and_shows_names_as_text(site, sql, no_color):
    sql.insert(handler="[blink]\x1b[5mx")
    site.pool(1)
    with on_terminal(site, "top", "--interval=0.1", NO_COLOR=no_color) as (process, screen):
        eventually(lambda: r"[blink]\x1b[5mx" in screen())
        site.dispatch("other")
        job_id = site.dispatch("task", {"until": "go"})
        eventually(lambda: re.search(rf"{job_id} +default +task +1/3", screen()))
        eventually(lambda: re.search(r"other +0\.1", screen()))
        process.send_signal(signal.SIGINT)
        eventually(lambda: screen() and process.poll() is not None)
        assert (process.returncode, bool(COLOUR.search(screen()))) == (0, not no_color)
        assert "\x1b[5m" not in screen()


def test_flush_shows_progress_on_a_terminal_and_pipes_get_plain_text(site):
    site.dispatch("task", {"fail": True}, max_attempts=1)
    site.dispatch_many("task", [{}, {"until": "go"}, {}])
    with on_terminal(site, "flush", QUEUETY_WORKER_PREFETCH="1") as (_, screen):
        eventually(lambda: "3/4 jobs" in screen())
        site.release()
        eventually(lambda: "\x1b[KRan 4 jobs." in screen())
        assert "it broke" in screen()
        assert "completed in" not in screen()
    site.dispatch("task", {"seconds": 0.3})
    for command in ("flush", "top"):
        done = site.run(command)
        assert (done.stdout + done.stderr).replace("\n", "").isprintable()


def test_bash_completes_commands_and_options():
    script = """
        eval "$(queuety completion bash)"
        COMP_WORDS=(queuety retry-b); COMP_CWORD=1; _queuety_completion queuety; echo "${COMPREPLY[@]}"
        COMPREPLY=(); COMP_WORDS=(queuety bury --dr); COMP_CWORD=2
        _queuety_completion queuety; echo "${COMPREPLY[@]}"
        queuety --version
    """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    output = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path}, text=True)
    assert output == f"retry-buried\n--dry-run\nqueuety {__version__}\n"


def test_each_help_has_an_example_of_its_own_command():
    def check(command, words):
        assert re.search(rf"Example: .*queuety .*{' '.join(words)}", command.help)
        for name, child in command.commands.items() if isinstance(command, click.Group) else ():
            check(child, [*words, name])

    check(queuety, [])
