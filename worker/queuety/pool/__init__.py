"""A pool: the supervisor, the maintainer, and what they share with the workers."""
