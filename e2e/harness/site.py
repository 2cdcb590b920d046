"""One team's corner of the cluster: a namespace, a database server, and the test app."""

import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

from e2e.harness.kube import Api, Namespace
from e2e.harness.mysql import Database, Server
from e2e.harness.pools import Pool, publish_test_app


class Site:
    def __init__(self, api, server):
        self.namespace = Namespace.create(api, f"site-{secrets.token_hex(3)}")
        self.server = server
        server.publish(self.namespace)
        publish_test_app(self.namespace)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.namespace.delete()

    @classmethod
    @contextmanager
    def open(cls):
        with (
            tempfile.TemporaryDirectory(prefix="queuety-") as folder,
            Api.connect(Path(folder)) as api,
            Server(Path(folder)) as server,
            cls(api, server) as site,
        ):
            yield site

    def neighbour(self):
        """Another namespace on the same server."""
        return Site(self.namespace.api, self.server)

    def pool(self, name):
        """With an empty database of its own, and not yet created."""
        return Pool(self.namespace, name, Database(self.server, f"{self.namespace.name}-{name}"))

    def example_pool(self):
        """examples/queuetypool.yaml, applied as its comment says."""
        pool = self.pool("shop")
        self.namespace.secret("shop-db", url=pool.database.url)
        self.namespace.kubectl("apply", "-f", "examples/queuetypool.yaml")
        return pool
