"""A real Dask scheduler and workers on loopback, started by Dask's own commands."""

import json
import os
import subprocess
from contextlib import suppress

import psutil
from fault_helpers import eventually
from helpers import BIN

from prefect_hpo.deployments.servers.embedded_server import is_alive

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        folder.mkdir(exist_ok=True)
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        eventually(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def _start(self, *arguments, **env):
        with (self.folder / f"{len(self.processes)}.log").open("w") as log:
            process = psutil.Popen(
                [BIN / "dask", *arguments, *LOOPBACK],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={**os.environ, "DASK_TEMPORARY_DIRECTORY": str(self.folder), **env},
            )
        self.processes.append(process)
        return process

    def add_worker(self, name, *options, threads=1):
        """Fits find its name in the variable DASK_WORKER."""
        options += ("--nthreads", str(threads), "--memory-limit", "4GB")
        return self._start("worker", self.address, *options, DASK_WORKER=name)

    def family(self):
        found = []
        for process in filter(is_alive, self.processes):
            with suppress(psutil.NoSuchProcess):
                found += [process, *process.children(recursive=True)]
        return found

    def remains(self, client):
        """What searches have left in the scheduler and on the workers that are alive."""
        found = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        for folder in client.run(lambda dask_worker: dask_worker.local_directory).values():
            found += (self.folder / folder).glob("prefect-hpo-*")
        for process in self.family():
            with suppress(psutil.Error):
                if "LokyProcess" in (command := " ".join(process.cmdline())) or "trap" in command:
                    found.append(process)
        return found

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self.processes:
            process.wait()
