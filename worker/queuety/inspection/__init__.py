"""What a person asks of the queue: what it holds, how it fares, and why a job waits."""
