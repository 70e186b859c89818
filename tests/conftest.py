import os

# Set before any library reads them: nothing may call out, and small fits gain nothing by threads.
os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK="true",
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
)

from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
