"""Model packaging, the promotion gate and aliases."""
