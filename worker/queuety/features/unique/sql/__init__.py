"""The table of unique keys, and the debounced rows of the jobs table."""
