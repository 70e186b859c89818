"""The search for good inputs of a registered model."""
