"""The embedded Prefect server's process. It stops by itself once nobody holds a lease."""

import gc
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from prefect_hpo.deployments.servers.embedded_server import gate, has_users

LEASE_CHECK_SECONDS = 0.1
SHUTDOWN_SECONDS = 5


def serve(folder: Path, listener: socket.socket, is_full: bool) -> None:
    server: Any = None
    port = listener.getsockname()[1]
    has_begun = threading.Event()

    def stop_when_unused() -> None:
        while True:
            time.sleep(LEASE_CHECK_SECONDS)
            try:
                with gate(folder):
                    if has_users(folder, port):
                        continue
            except OSError:
                pass  # The home was removed.
            if not has_begun.is_set():
                os._exit(0)
            server.should_exit = True
            return

    threading.Thread(target=stop_when_unused, daemon=True).start()
    # Start-up makes a great many objects and no garbage.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=not is_full, final=True)
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_SECONDS)
    server = uvicorn.Server(config)
    # Two servers must not migrate one database at once.
    migrating = FileLock(folder.parent / "migration.lock", thread_local=False)
    migrating.acquire()
    has_begun.set()

    def release_once_started() -> None:
        while not server.started:
            time.sleep(LEASE_CHECK_SECONDS)
        migrating.release()

    threading.Thread(target=release_once_started, daemon=True).start()
    server.run([listener])
    os._exit(0)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])), sys.argv[3] == "full")
