"""The jobs table and the log."""
