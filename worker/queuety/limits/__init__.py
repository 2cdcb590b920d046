"""Whether a job may start: the limits that all pods share, and the resources of this worker."""
