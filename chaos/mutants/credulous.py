"""A build that takes any server which answers for the primary."""

from chaos.app import app
from queuety.db import primary

__all__ = ["app"]

primary.CHECK = "0"
primary.CHECK_STATEMENT = "DO 0"
