"""Samplers that fit a model to the results so far."""
