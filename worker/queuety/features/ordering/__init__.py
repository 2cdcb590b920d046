"""Order keys."""
