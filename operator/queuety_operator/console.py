"""Gives a `queuety` command a pool's database, from inside the operator's pod."""

import os
import re
from pathlib import Path

from queuety.errors import UsageError
from queuety_operator.database import credentials
from queuety_operator.database.addresses import locate
from queuety_operator.kube.cluster import Cluster
from queuety_operator.planning.spec import Pool, PoolName


async def environment(name: PoolName, *, as_operator: bool) -> dict[str, str]:
    """The variables that the pool's pods have, for a process that this one is about to become."""
    async with Cluster.connect() as cluster:
        if not (body := await cluster.pool(name)):
            raise UsageError(f"there is no pool {name}; kubectl get queuetypools -A lists them")
        database = Pool.parse(body).spec.database
        secrets = {
            key: await cluster.secret(name.namespace, key) for key in credentials.secret_names(database)
        }
    logins = credentials.resolve(database, secrets)
    login = logins.operator if as_operator else logins.workers
    locate(login.address(), name.namespace)  # refuses the operator's own files and sockets
    variables = login.environment | {
        "QUEUETY_TABLE_PREFIX": database.table_prefix,
        "LOCALDOMAIN": search_domains(Path("/etc/resolv.conf").read_text(), name.namespace),
    }
    if login.ca:
        variables["QUEUETY_DATABASE_CA"] = _memory_file(login.ca)
    return variables


def search_domains(resolv_conf: str, namespace: str) -> str:
    """The resolver's search list as a pod in that namespace has it."""
    domains = " ".join(re.findall(r"^search\s+(.*)$", resolv_conf, re.MULTILINE))
    return re.sub(r"^[^.]+(?=\.svc\.)", namespace, domains)


def _memory_file(text: str) -> str:
    """The pod has no writable file system. This file survives exec, and goes with the process."""
    descriptor = os.memfd_create("ca", flags=0)
    os.write(descriptor, text.encode(errors="replace"))
    return f"/proc/self/fd/{descriptor}"
