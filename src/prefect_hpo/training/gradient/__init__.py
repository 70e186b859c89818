"""Training that is differentiated in its hyperparameters.

Only workers import JAX: `work`, `progress` and `sample` load without it; jobs import the rest.
"""
