"""Strategies that use the gradient of the validation loss in the hyperparameters."""
