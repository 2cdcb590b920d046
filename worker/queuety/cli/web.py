"""The web command, and the dashboard that runs beside `queuety dev`."""

import logging
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec

import click

from queuety.cli import logs
from queuety.cli.children import Child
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
@click.option(
    "--host",
    default=_LOOPBACK,
    show_default=True,
    help="The address to listen on. One that other machines can reach needs a password.",
)
@click.option("--port", type=PORTS, default=PORT, show_default=True, help="The port. 0 picks a free one.")
def web(host: str, port: int) -> None:
    """Serve the dashboard. It needs no app.

    Set QUEUETY_WEB_PASSWORD to require a login, and QUEUETY_WEB_VIEWER_PASSWORD to add a read-only one.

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
def beside_dev(start: Callable[[], Child]) -> Iterator[None]:
    if _is_installed():
        with closing(start()):
            yield
    else:
        log.info("%s", _NO_EXTRA)
        yield


def without_app(settings: Settings, port: int | None) -> Child:
    """The dashboard imports no job's code, so it need not restart when that changes."""
    passed_on = {
        "QUEUETY_APP": "",
        "QUEUETY_TABLE_PREFIX": settings.table_prefix,
        "QUEUETY_WEB_PASSWORD": settings.web_password or "",
        "QUEUETY_WEB_VIEWER_PASSWORD": settings.web_viewer_password or "",
    }
    return Child(["-m", "queuety", "web", f"--port={port_beside_dev(port)}"], passed_on)


def port_beside_dev(given: int | None) -> int:
    """The given port, or else the default one. If that is taken, any free port."""
    if given is not None:
        return given
    with suppress(OSError), socket.create_server((_LOOPBACK, PORT)):
        return PORT
    return 0


def _is_installed() -> bool:
    return all(map(find_spec, ("flask", "waitress")))
