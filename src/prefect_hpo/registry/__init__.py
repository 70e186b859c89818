"""Model packaging, the promotion gate and aliases."""

from prefect_hpo.study.home import quieten_libraries

quieten_libraries()
