"""Hyperparameter tuning as a dependable production job, on Prefect and MLflow."""
