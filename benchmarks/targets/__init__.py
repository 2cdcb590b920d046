"""Queuety's targets for speed, recovery and limits: a module for each scenario."""
