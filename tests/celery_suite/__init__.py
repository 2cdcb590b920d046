"""Celery's own integration tests on Queuety, for `make test-celery`. Only their worker fixture is replaced.

This is a pytest plugin. Each runner gets a database server, and a Redis through which the tests watch tasks.
"""
