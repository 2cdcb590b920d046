"""Claiming, running and settling jobs, and the upkeep that goes with it."""
