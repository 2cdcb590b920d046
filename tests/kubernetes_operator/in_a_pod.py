"""Runs `queuety-operator` as in a pod whose user id has no name, with its ServiceAccount in this folder."""

import pwd

from kubernetes.aio.config import incluster_config as for_requests
from kubernetes.config import incluster_config as for_watches

from queuety_operator.database import addresses
from queuety_operator.main import main

for config in (for_requests, for_watches):
    config.SERVICE_TOKEN_FILENAME, config.SERVICE_CERT_FILENAME = "token", "ca.crt"
pwd.getpwuid = {}.__getitem__
addresses.is_local = lambda ip: False  # the tests' database is
main()
