"""What this worker and its container have left: memory, CPU and time."""
