"""What pools and the operator read of the backlog, and tell each other."""
