"""Batches: many jobs that are counted together, and the jobs that follow them."""
