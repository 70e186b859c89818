"""Ways to break a search, and to see what it left."""

import errno
import http.client
import json
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from prefect_hpo.core.home import home
from prefect_hpo.tracking.journal import Journal, read_journal
from prefect_hpo.tracking.store import all_runs

LINE = {"x": {"low": -5.0, "high": 5.0}}
# As `sitecustomize`, it notes and stops each attempt of a Python process to leave the machine.
WATCHMAN = """
import ipaddress, os, sys

def is_local(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost", os.uname().nodename)

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        address = arguments[1]
        host = address[0] if isinstance(address, tuple) else "socket " + str(address)
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
    else:
        return
    with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
        calls.write(("local" if is_local(host) else f"{host} from {sys.orig_argv}") + "\\n")
    if not is_local(host):
        raise OSError("Stopped by the test.")

sys.addaudithook(watch)
with open(os.path.join(os.path.dirname(__file__), "watched"), "a") as watched:
    watched.write(repr(sys.orig_argv) + "\\n")
"""
SWITCHES = ["DO_NOT_TRACK", "PREFECT_SERVER_ANALYTICS_ENABLED", "MLFLOW_DISABLE_TELEMETRY"]
SWITCHES += ["MLFLOW_MODEL_CATALOG_URI", "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK"]


def watch_new_processes(patch, folder):
    """Also removes the tests' own switches, and what makes libraries keep quiet under test."""
    (folder / "sitecustomize.py").write_text(WATCHMAN)
    patch.setenv("PYTHONPATH", str(folder))
    for name in [*SWITCHES, "PYTEST_CURRENT_TEST", "CI", "GITHUB_ACTIONS"]:
        patch.delenv(name, raising=False)


def eventually(condition):
    deadline = time.monotonic() + 300
    while not (answer := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return answer


class _FullDisk:
    def __init__(self, file):
        self.file = file

    def write(self, line):
        self.file.write(line[: len(line) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")


@contextmanager
def disk_filling_up(after_events):
    """Once, the journal gets half a line and then no more room."""
    append, count = Journal.append, iter(range(10**9))

    def failing(journal, event):
        file = journal._file
        journal._file = _FullDisk(file) if next(count) == after_events else file
        try:
            append(journal, event)
        finally:
            journal._file = file

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "append", failing)
        yield


def journals(name):
    return sorted(home("searches").glob(f"{name}/*/journal.jsonl"))


def journal_text(name):
    return "".join(path.read_text() for path in journals(name))


def losses(name):
    (path,) = journals(name)
    header, events = read_journal(path)
    ledger = header.ledger(events)
    return [(job.params, ledger.results[job.number].loss) for job in ledger.jobs.values()]


def assert_logged_once(client, name):
    """MLflow holds the study's one search as its journal has it, and the home nothing more."""
    (path,) = journals(name)
    header, events = read_journal(path)
    trials = header.ledger(events).trials.values()
    experiment = client.get_experiment_by_name(name).experiment_id
    runs = list(all_runs(client, experiment, "tags.`hpo.search` != ''"))
    (parent,) = [run for run in runs if "hpo.trial" not in run.data.tags]
    tags = [run.data.tags for run in runs if run is not parent]
    logged = [(int(t["hpo.trial"]), t["hpo.state"], json.loads(t["hpo.params"])) for t in tags]

    assert sorted(logged, key=lambda t: t[0]) == [(t.number, t.state, t.params) for t in trials]
    assert parent.info.status == "FINISHED"
    assert "RUNNING" not in [run.info.status for run in runs]
    assert {each.name for each in path.parent.iterdir()} == {"journal.jsonl", "workers.log"}


@contextmanager
def _serving(server):
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    server.url = f"http://127.0.0.1:{server.server_address[1]}"
    with server:
        yield server
        server.shutdown()


@contextmanager
def http_proxy(url):
    """`fault(path)` says whether a request is `refused` or `hung`, or its reply `lost`."""
    over = threading.Event()

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            if (fault := self.server.fault(self.path)) == "hung":
                over.wait()
            if fault in ("refused", "hung"):
                return
            upstream = http.client.HTTPConnection(urlsplit(url).netloc)
            upstream.request(self.command, self.path, body, dict(self.headers))
            content = (reply := upstream.getresponse()).read()
            upstream.close()
            if fault != "lost":
                with suppress(OSError):
                    self.send_response_only(reply.status)
                    self.send_header("Content-Length", len(content))
                    self.end_headers()
                    self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    with _serving(ThreadingHTTPServer(("127.0.0.1", 0), Relay)) as proxy:
        proxy.fault = lambda path: None
        try:
            yield proxy
        finally:
            over.set()


@contextmanager
def tcp_proxy(url):
    """Passes bytes, websockets included, until `is_hung` is set; then it swallows them."""

    def pass_on(source, sink):
        with suppress(OSError):
            while chunk := source.recv(65536):
                if not proxy.is_hung:
                    sink.sendall(chunk)
            if not proxy.is_hung:
                sink.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as upstream:
                threading.Thread(target=pass_on, args=(upstream, self.request), daemon=True).start()
                pass_on(self.request, upstream)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    server.daemon_threads, server.is_hung = True, False
    with _serving(server) as proxy:
        yield proxy
