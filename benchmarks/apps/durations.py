"""How long the jobs take. The peers read this too, so it imports nothing of Queuety's."""

NAP_SECONDS = 0.1
COMPUTE_SECONDS = 0.1
