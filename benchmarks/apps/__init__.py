"""The programs that are measured. Each system's app has the same job, and a `send(number)` for it."""
