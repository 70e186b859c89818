"""Joins the home's Prefect server, starting it if none is running.

All processes on one home share it, and each holds a lease, which is a file lock and so ends
however its process dies. A `full` server also runs the UI and fires schedules.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock

from prefect_hpo.core.errors import InputError, SearchError
from prefect_hpo.core.home import LOOPBACK, home, is_held
from prefect_hpo.core.process import NO_TELEMETRY

LONGEST_START_SECONDS = 300
LONGEST_STOP_SECONDS = 20
ADDRESS_FILE = "address"


def take_lease(folder: Path, port: int) -> FileLock:
    lease = FileLock(folder / f"{port}-{uuid.uuid4().hex}.lease", thread_local=False)
    lease.acquire()
    return lease


def has_users(folder: Path, port: int) -> bool:
    """Whether a lease is held; if not, remove the address so nobody joins. Needs the `gate`."""
    for path in folder.glob(f"{port}-*.lease"):
        if is_held(path):
            return True
        path.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        if json.loads((folder / ADDRESS_FILE).read_bytes())[0] == port:
            (folder / ADDRESS_FILE).unlink()
    return False


def gate(folder: Path) -> FileLock:
    """The lock for joining a server and for stopping it, so that the two never cross."""
    return FileLock(folder / "gate.lock")


def listen(port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError):
        raise InputError(f"Port {port} is not free. Choose another with {option}.") from None


def wait_until_healthy(url: str, process: psutil.Process, log: Path) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + LONGEST_START_SECONDS
    while is_alive(process) and time.monotonic() < deadline:
        with suppress(OSError), direct.open(url, timeout=2):
            return
        time.sleep(0.1)
    raise SearchError(f"The local server at {url} did not start. Its log is {log}.")


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


class EmbeddedServer:
    def __init__(self, *, full: bool = False, port: int = 0) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        for kind in ("full",) if full else ("full", "light"):
            self._folder = home("servers", kind)
            with gate(self._folder):
                if not self._find():
                    if kind == "full" and not full:
                        continue
                    self._start(kind, port)
                self._lease = take_lease(self._folder, self._port)
                return

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self._port}"

    @property
    def api_url(self) -> str:
        return f"{self.url}/api"

    @property
    def is_full(self) -> bool:
        return self._folder.name == "full"

    @property
    def is_running(self) -> bool:
        return is_alive(self._process)

    def _find(self) -> bool:
        with suppress(OSError, ValueError, psutil.Error):
            self._port, pid, born = json.loads((self._folder / ADDRESS_FILE).read_bytes())
            self._process = psutil.Process(pid)
            return self.is_running and self._process.create_time() == born
        return False

    def _start(self, kind: str, port: int) -> None:
        # The socket is bound here, so the address is known and no other program can take it.
        with listen(port, "--prefect-port") as listener, self._log.open("w") as log:
            self._port = listener.getsockname()[1]
            module = "prefect_hpo.deployments.servers.server_process"
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", module, self._folder, str(listener.fileno()), kind],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env=self._environment(kind),
                pass_fds=[listener.fileno()],
                # Ctrl-C must not reach it before the flow has recorded how it ended.
                start_new_session=True,
            )
        self._process = psutil.Process(self._child.pid)
        address = [self._port, self._child.pid, self._process.create_time()]
        (self._folder / ADDRESS_FILE).write_text(json.dumps(address))

    @property
    def _log(self) -> Path:
        return self._folder / "server.log"

    def _environment(self, kind: str) -> dict[str, str]:
        defaults = {
            **NO_TELEMETRY,
            "PREFECT_HOME": str(home("prefect")),
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
            "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
            "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(kind == "full"),
            "PREFECT_SERVER_UI_ENABLED": str(kind == "full"),
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home("prefect") / "ui"),
            # Pages from other sites must not be able to call a server that can run code.
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"{self.url},http://localhost:{self._port}",
        }
        own = {"PREFECT_API_URL": self.api_url, "PREFECT_SERVER_UI_API_URL": "/api"}
        return {**defaults, **os.environ, **own}

    def wait_until_ready(self) -> None:
        wait_until_healthy(f"{self.api_url}/health", self._process, self._log)

    def leave(self) -> None:
        """Give up the lease. The last to leave waits until the server has stopped."""
        with suppress(OSError), gate(self._folder):
            self._lease.release()
            if has_users(self._folder, self._port):
                return
        deadline = time.monotonic() + LONGEST_STOP_SECONDS
        while self.is_running and time.monotonic() < deadline:
            time.sleep(0.02)
        if self._child is not None:
            self._child.poll()
