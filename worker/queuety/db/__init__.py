"""Connections, sessions, the server's errors and the migrations. It knows nothing of what a job is."""
