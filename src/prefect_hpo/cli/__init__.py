"""The prefect-hpo command."""
