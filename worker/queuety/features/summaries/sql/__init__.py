"""The tables that are drawn from the log."""
