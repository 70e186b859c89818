"""Where embedded state lives, and the environment that keeps libraries from calling out."""

import os
from pathlib import Path

QUIET_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def quieten_libraries() -> None:
    """Call before Prefect or MLflow is imported. What the user has set stays as it is."""
    for name, value in QUIET_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def home(*parts: str) -> Path:
    """The home folder or one inside it, made if need be. It holds data, so it is private."""
    root = Path(os.environ.get("PREFECT_HPO_HOME") or "~/.prefect-hpo").expanduser().resolve()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    root.joinpath(*parts).mkdir(parents=True, exist_ok=True)
    return root.joinpath(*parts)
