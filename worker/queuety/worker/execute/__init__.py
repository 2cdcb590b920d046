"""Execute: running the claimed jobs, and stopping them."""
