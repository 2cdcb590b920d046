"""The second half of a chaos run: atomic jobs and steps move money between accounts."""
