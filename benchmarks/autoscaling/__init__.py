"""A seeded simulation of Queuety's operator beside a model of KEDA. See docs/reference/scaling.md."""
