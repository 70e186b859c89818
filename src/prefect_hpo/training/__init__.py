"""What a worker runs: the `Work` of each kind of search."""
