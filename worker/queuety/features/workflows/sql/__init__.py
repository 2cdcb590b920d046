"""The tables of workflows."""
