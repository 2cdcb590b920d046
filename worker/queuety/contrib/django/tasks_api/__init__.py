"""Django's own Tasks API on Queuety. A task is a job like any other, named by its module path."""
