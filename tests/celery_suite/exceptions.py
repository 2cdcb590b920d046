"""The tests that pass on Redis and cannot pass here, each with its reason. They must fail."""

EXCEPTIONS = {}
