"""Workflows. A run only inserts jobs, so everything that holds for a job holds for a step."""
