"""The journal, and the MLflow runs written from it."""

from prefect_hpo.study.home import quieten_libraries

quieten_libraries()
