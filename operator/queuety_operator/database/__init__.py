"""The databases of the pools."""
