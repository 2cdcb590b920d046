"""The waits of jobs, and their children."""
