"""What the end-to-end tests, the demo and the cluster benchmarks drive the system with."""
