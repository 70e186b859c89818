"""Time to quality: `auto` against other tuners, on real tables."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", LOKY_MAX_CPU_COUNT="1")
os.environ.update(DO_NOT_TRACK="1")
os.environ.update(PREFECT_SERVER_ANALYTICS_ENABLED="false", MLFLOW_DISABLE_TELEMETRY="true")
os.environ.update(MLFLOW_MODEL_CATALOG_URI="", MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK="true")
