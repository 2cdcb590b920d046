"""The Kubernetes operator: it turns each QueuetyPool into a Deployment and sizes it."""
