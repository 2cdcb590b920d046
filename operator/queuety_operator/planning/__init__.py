"""What to do about a pool. All of it is pure: observations go in, and a plan comes out."""
