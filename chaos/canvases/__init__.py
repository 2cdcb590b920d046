"""Canvases of a Celery app, under the faults that any jobs get."""
