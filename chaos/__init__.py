"""Mixed jobs under faults, and a checker that holds what happened against Queuety's guarantees."""
