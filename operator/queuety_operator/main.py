"""The queuety-operator command."""

import asyncio
import logging
import os
import re
from collections.abc import Coroutine
from typing import Any, TypeVar

import click
from kubernetes.aio.config.config_exception import ConfigException

from queuety import __version__
from queuety.errors import QueuetyError
from queuety_operator import console, server
from queuety_operator.kube.cluster import ApiError
from queuety_operator.planning.spec import PoolName

T = TypeVar("T")


@click.group()
@click.version_option(__version__)
def main() -> None:
    """The Kubernetes operator for Queuety. It runs in a pod; install it with the Helm chart."""


@main.command()
@click.option("--namespace", "namespaces", multiple=True, help="Serve only this namespace. May be repeated.")
@click.option("--port", type=click.IntRange(1, 65535), default=8080, help="For /metrics and the probes.")
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
@click.option("--lease", metavar="NAMESPACE/NAME", help="Elect a leader through this Lease. Only it acts.")
@click.option("--read-nodes", is_flag=True, help="Allow reading nodes, which protectJobs needs.")
def serve(
    namespaces: tuple[str, ...], port: int, log_level: str, lease: str | None, read_nodes: bool
) -> None:
    """Run and size the pods of every QueuetyPool."""
    place = None if lease is None else _qualified(lease, "the Lease", "NAME")
    logging.basicConfig(level=log_level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)  # it notes every watch event
    _complete(server.serve(namespaces, port, lease=place, reads_nodes=read_nodes))


@main.command(context_settings={"allow_interspersed_args": False})
@click.option("--as-operator", is_flag=True, help="Use operatorUrlSecretRef instead of the pods' login.")
@click.argument("pool", metavar="NAMESPACE/POOL")
@click.argument("command", nargs=-1, required=True)
def run(as_operator: bool, pool: str, command: tuple[str, ...]) -> None:
    """Run a queuety COMMAND, such as status or recover, on a pool's database."""
    name = PoolName(*_qualified(pool, "the pool", "POOL"))
    variables = _complete(console.environment(name, as_operator=as_operator))
    os.execvpe("queuety", ["queuety", *command], os.environ | variables)


def _qualified(text: str, what: str, word: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([a-z0-9-]+)/([a-z0-9][a-z0-9.-]*)", text)):
        raise click.BadParameter(f"write it as NAMESPACE/{word}, such as default/shop", param_hint=what)
    return found[1], found[2]


def _complete(work: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(work)
    except ConfigException as error:
        raise click.ClickException(f"not in a Kubernetes pod ({error}); install the Helm chart") from None
    except ApiError as error:
        raise click.ClickException(f"{error}; check that the chart's CRD and roles are installed") from None
    except QueuetyError as error:
        raise click.ClickException(str(error)) from None
