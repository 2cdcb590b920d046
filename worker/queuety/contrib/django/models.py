"""Queuety has no models. But Django sends the signals of `migrate` only to an app that has this module."""
