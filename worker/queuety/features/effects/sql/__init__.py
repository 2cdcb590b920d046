"""The tables of effects."""
