"""What workers run to find the best inputs of a model."""
