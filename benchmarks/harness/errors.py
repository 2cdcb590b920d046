"""How a benchmark fails."""


class BrokenRun(Exception):
    """The run went wrong, so its figures would mean nothing."""
