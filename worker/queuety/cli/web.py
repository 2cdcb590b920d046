"""The web command, and the dashboard that runs beside `queuety dev`."""

import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec

import click

from queuety import lifeline
from queuety.cli import logs
from queuety.cli.loading import any_app, app_option
from queuety.errors import QueuetyError
from queuety.operations import Operations
from queuety.settings import Settings

log = logging.getLogger("queuety")

PORT = 8080
PORTS = click.IntRange(0, 65535)

_LOOPBACK = "127.0.0.1"
_NO_EXTRA = "the dashboard needs Flask and Waitress; install Queuety with its extra `web`"


@click.command()
@app_option
@click.option("--host", default=_LOOPBACK, show_default=True, help="Any but loopback needs a password.")
@click.option("--port", type=PORTS, default=PORT, show_default=True, help="0 stands for any free port.")
def web(host: str, port: int) -> None:
    """Serve the dashboard. It needs no app.

    QUEUETY_WEB_PASSWORD gives it a login, and QUEUETY_WEB_VIEWER_PASSWORD one that only reads.

    Example: queuety web --port=8080
    """
    if not _is_installed():
        raise QueuetyError(_NO_EXTRA)
    from queuety.web.server import serve

    logs.configure(Operations(app := any_app()).settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(app, host.strip(), port, lambda url: click.echo(f"The dashboard is at {url}", err=True))


@contextmanager
def beside_dev(settings: Settings, port: int | None) -> Iterator[None]:
    """In a process of its own, since a pool forks and so must have no threads. It imports no job's code."""
    if not _is_installed():
        log.info("%s", _NO_EXTRA)
        yield
        return
    read_end, write_end = os.pipe()
    passed_on = {
        "QUEUETY_APP": "",
        "QUEUETY_TABLE_PREFIX": settings.table_prefix,
        "QUEUETY_WEB_PASSWORD": settings.web_password or "",
        "QUEUETY_WEB_VIEWER_PASSWORD": settings.web_viewer_password or "",
    }
    with subprocess.Popen(
        [sys.executable, "-m", "queuety", "web", f"--port={_usual_port() if port is None else port}"],
        env=os.environ | passed_on,
        stdin=read_end,
        start_new_session=True,
    ) as server:
        lifeline.tie(read_end, server.pid, signal.SIGTERM)
        try:
            yield
        finally:
            server.terminate()
            os.close(read_end)
            os.close(write_end)


def _usual_port() -> int:
    """Or any other, where that is taken."""
    with suppress(OSError), socket.create_server((_LOOPBACK, PORT)):
        return PORT
    return 0


def _is_installed() -> bool:
    return all(map(find_spec, ("flask", "waitress")))
