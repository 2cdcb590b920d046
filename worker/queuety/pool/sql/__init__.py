"""What only a pool's maintainer reads and writes."""
