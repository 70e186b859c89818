"""The embedded Prefect and MLflow servers, and the addresses of their pages."""
