"""The release that this code is."""

__version__ = "0.3.0"
