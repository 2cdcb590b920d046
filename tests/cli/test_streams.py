"""Output that nothing reads."""

import json
import os
import subprocess
import sys

import pytest

from support.ports import free_port
from support.waiting import eventually
from tests.harness.site import Started


@pytest.mark.long
@pytest.mark.parametrize(
    "set_up",
    ["sys.stderr.reconfigure(write_through=True)", "logging.basicConfig(stream=sys.stdout, level='INFO')"],
)
def test_time_limits_hold_and_lines_are_dropped_and_counted(site, sql, set_up):
    site.define(f"""
        import logging, sys
        {set_up}

        @app.job
        def chatty():
            for _ in range(200):
                logging.getLogger("shop").warning("x" * 3500)

        @app.job(timeout=0.1, max_attempts=1)
        def stuck():
            hold_the_gil(1000)

        app.job(lambda: os._exit(1), name="crash", max_attempts=1)
    """)
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)
    site.shorten("kill grace")
    port = free_port()
    with os.fdopen(write_end, "w") as output, os.fdopen(read_end, "rb", buffering=0) as reader:
        args = ["-m", "queuety", "work", f"--metrics-port={port}"]
        pool = Started(
            site._launch(args, {"log_format": "json"}, reader, output, output),
            site.directory / "journal",
            port,
        )
        site._started.append(pool)
        ids = [site.dispatch(handler) for handler in ("chatty", "crash", "stuck", "task")]
        eventually(
            lambda: [sql.state(each)[0] for each in ids] == ["completed", "buried", "buried", "completed"]
        )
        assert pool.metric("queuety_dropped_log_lines_total") > 100
        read = b""

        def has_notice():
            nonlocal read
            read += reader.read(1 << 20) or b""
            site.dispatch("task")
            return b"log lines were dropped" in read

        eventually(has_notice)
        assert (
            json.loads(next(line for line in read.splitlines() if b"were dropped" in line))["level"]
            == "warning"
        )


def test_a_reader_that_is_only_slow_gets_every_line(site):
    site.define("""
        import logging
        app.job(lambda: [logging.warning("%s %s", n, "x" * 9000) for n in range(100)], name="chatty")
    """)
    site.dispatch("chatty")
    command = [sys.executable, "-m", "queuety", "flush"]
    with subprocess.Popen(
        command, cwd=site.directory, env=site.environment(), stderr=subprocess.PIPE
    ) as flush:
        read = b"".join(iter(lambda: os.read(flush.stderr.fileno(), 16), b""))
    assert read.count(b"x" * 9000 + b"\n") == 100
