"""The dashboard. It needs the extra `web`."""

from queuety.web.application import create_app

__all__ = ["create_app"]
