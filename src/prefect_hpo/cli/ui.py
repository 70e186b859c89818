"""prefect-hpo ui"""

import time
from contextlib import ExitStack, suppress
from typing import Annotated

from typer import Option

EXPERIMENTS_PAGE = "#/experiments?workflowType=machine_learning"


def ui(
    prefect_port: Annotated[int, Option(help="0 takes any free port.")] = 4200,
    mlflow_port: Annotated[int, Option(help="0 takes any free port.")] = 5000,
) -> None:
    """Serve Prefect's and MLflow's pages until Ctrl-C."""
    from prefect_hpo.flows.embedded_server import EmbeddedServer
    from prefect_hpo.flows.mlflow_server import mlflow_ui
    from prefect_hpo.flows.prefect_server import configured_ui_url
    from prefect_hpo.tracking.store import connect, public_uri

    with suppress(KeyboardInterrupt), ExitStack() as servers:
        embedded = None
        if (prefect_url := configured_ui_url()) is None:
            embedded = EmbeddedServer(full=True, port=prefect_port)
            servers.callback(embedded.leave)
            prefect_url = embedded.url
        client = connect()
        is_local = not (mlflow_url := public_uri(client)).startswith(("http", "databricks"))
        if is_local:
            mlflow_url = servers.enter_context(mlflow_ui(client.tracking_uri, mlflow_port))
        if embedded is not None:
            embedded.wait_until_ready()
        print(f"Trials and models, in MLflow: {mlflow_url}/{EXPERIMENTS_PAGE}")
        print(f"Flow runs, in Prefect:        {prefect_url}/runs", flush=True)
        if embedded is not None or is_local:
            print("Press Ctrl-C to stop.", flush=True)
            while True:
                time.sleep(3600)
