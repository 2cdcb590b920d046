"""Fetch: finding the jobs that may start, and claiming them. README.md has the heuristics."""
