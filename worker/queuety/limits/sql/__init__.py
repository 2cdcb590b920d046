"""The tables that all limits share."""
