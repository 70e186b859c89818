"""What a worker runs, and the pool of workers."""
