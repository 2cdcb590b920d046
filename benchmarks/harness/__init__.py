"""What the benchmarks run on: private servers, worker processes, and a journal outside the queue."""
