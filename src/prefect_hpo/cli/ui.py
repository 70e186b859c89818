"""prefect-hpo ui"""

import time
from contextlib import ExitStack, suppress
from typing import Annotated

from typer import Option

_PORT = "By default the one last used, at first {}. 0 takes any free port."


def ui(
    prefect_port: Annotated[int | None, Option(help=_PORT.format(4200))] = None,
    mlflow_port: Annotated[int | None, Option(help=_PORT.format(5000))] = None,
) -> None:
    """Serve Prefect's and MLflow's pages until Ctrl-C."""
    from prefect_hpo.deployments.servers.embedded_server import EmbeddedServer
    from prefect_hpo.deployments.servers.mlflow_server import mlflow_ui
    from prefect_hpo.deployments.servers.prefect_server import configured_ui_url
    from prefect_hpo.report import links
    from prefect_hpo.tracking.store import connect, own_mlflow_settings, public_uri

    given = {"prefect": prefect_port, "mlflow": mlflow_port}
    ports = links.ui_ports() | {name: port for name, port in given.items() if port is not None}
    with suppress(KeyboardInterrupt), own_mlflow_settings(), ExitStack() as servers:
        embedded = None
        if (prefect_url := configured_ui_url()) is None:
            embedded = EmbeddedServer(full=True, port=ports["prefect"])
            servers.callback(embedded.leave)
            prefect_url = embedded.url
            links.remember_port("prefect", prefect_url)
        client = connect()
        latest = None
        if is_local := links.needs_ui_command(mlflow_url := public_uri(client).rstrip("/")):
            mlflow_url = servers.enter_context(mlflow_ui(client.tracking_uri, ports["mlflow"]))
            links.remember_port("mlflow", mlflow_url)
            latest = links.latest_search(client)
        if embedded is not None:
            embedded.wait_until_ready()
        print(f"Trials and models, in MLflow: {mlflow_url}/#/experiments{links.VIEW}")
        print(f"Flow runs, in Prefect:        {prefect_url}/runs", flush=True)
        if latest is not None:
            url = links.run_url(mlflow_url, latest.info.experiment_id, latest.info.run_id)
            print(f"The latest search:            {url}")
        if embedded is not None or is_local:
            print("Press Ctrl-C to stop.", flush=True)
            while True:
                time.sleep(3600)
