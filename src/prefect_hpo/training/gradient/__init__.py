"""Training that is differentiated in its hyperparameters.

Only workers import JAX: `work` and `sample` load without it, and import the rest when a job runs.
"""
