"""What a pool reads and writes of itself, and of the pools that have died."""
