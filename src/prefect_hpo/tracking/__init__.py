"""The journal, and the MLflow runs written from it."""
