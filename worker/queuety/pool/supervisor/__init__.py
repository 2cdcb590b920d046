"""The parent process. It forks, so it has no threads, and it never waits on MySQL."""
