"""Runs MLflow's UI on loopback over a local store."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from prefect_hpo.core.home import LOOPBACK, home
from prefect_hpo.core.process import NO_TELEMETRY
from prefect_hpo.deployments.servers.embedded_server import listen, wait_until_healthy

STOP_SECONDS = 10
# Ends the server's process group when standard input closes, as it does if the parent is killed.
_WATCHED = """
import os, signal, sys, threading
from mlflow.cli import cli
def watch():
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)
threading.Thread(target=watch, daemon=True).start()
cli(sys.argv[1:])
"""


@contextmanager
def mlflow_ui(store_uri: str, port: int) -> Iterator[str]:
    """Gives the UI's address once it answers."""
    with listen(port, "--mlflow-port") as probe:
        port = probe.getsockname()[1]
    environment = {
        **NO_TELEMETRY,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        **os.environ,
        "MLFLOW_BACKEND_STORE_URI": store_uri,
        # With `docker` on its path, the server contacts the Docker daemon as it starts.
        "PATH": sysconfig.get_path("scripts"),
    }
    options = ["--host", LOOPBACK, "--port", str(port), "--workers", "1"]
    options += ["--artifacts-destination", str(home("artifacts"))]
    log = home("servers") / "mlflow.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            [sys.executable, "-P", "-c", _WATCHED, "server", *options],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=environment,
            start_new_session=True,
        ) as child,
    ):
        process = psutil.Process(child.pid)
        try:
            wait_until_healthy(f"http://{LOOPBACK}:{port}/health", process, log)
            yield f"http://{LOOPBACK}:{port}"
        finally:
            _stop(process)


def _stop(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        children = process.children(recursive=True)
        for each in children or [process]:
            each.terminate()
        for survivor in psutil.wait_procs([process, *children], STOP_SECONDS)[1]:
            survivor.kill()
