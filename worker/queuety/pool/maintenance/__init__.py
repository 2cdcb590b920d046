"""What a pool does besides jobs: one small service for each chore."""
