"""A real Prefect server fires schedules, through `serve` and through a process worker."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import BIN, run_command, trial_params, trial_runs
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import temporary_settings
from scheduling_helpers import (
    PASSWORD,
    eventually,
    growing_study,
    running,
    started_runs,
    worker_command,
)

from prefect_hpo import InputError, status
from prefect_hpo.deployments.definitions import serve_studies
from prefect_hpo.deployments.deploying import deploy_studies
from prefect_hpo.deployments.servers.embedded_server import is_alive

DEPLOYMENTS = Path(__file__).parents[2] / "deployments"


@contextmanager
def chat_channel():
    messages = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            messages.append(json.loads(body)["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", messages
        server.shutdown()


def test_schedules_fire_twice_over_a_growing_table(name, client, tmp_path, monkeypatch):
    served, pooled = f"{name[-20:]}_served", f"{name[-20:]}_pooled"
    files = {each: growing_study(tmp_path / each, each) for each in (served, pooled)}
    for file in files.values():
        file.write_text(json.dumps({**json.loads(file.read_text()), "check": {"interval": "300d"}}))
    command = [BIN / "prefect-hpo", "serve", files[served], "--prefect-port", "0"]
    with ExitStack() as stack:
        serve = stack.enter_context(running(command, log := tmp_path / "serve.log"))
        eventually(lambda: serve.poll() is not None or "Ctrl-C" in log.read_text(), tmp_path)
        assert serve.poll() is None, log.read_text()
        url = re.search(r"(http://\S+)/deployments", log.read_text())[1] + "/api"
        api, remote = stack.enter_context(SyncPrefectClient(url)), {"PREFECT_API_URL": url}
        server = next(c for c in psutil.Process(serve.pid).children() if "full" in c.cmdline())

        # The worker has another home, so only the deployment can lead its runs to the registry.
        command = worker_command(pooled)
        elsewhere = {**remote, "PREFECT_HPO_HOME": str(tmp_path / "elsewhere")}
        worker = stack.enter_context(running(command, tmp_path / "worker.log", **elsewhere))
        address, messages = stack.enter_context(chat_channel())
        script = [sys.executable, DEPLOYMENTS / "notify.py"]
        subprocess.run(script, env={**os.environ, **remote, "WEBHOOK_URL": address}, check=True)

        def fired_twice(*studies):
            """Pauses each schedule once it has, so that the test pays for no more searches."""
            ends = []
            for study in studies:
                deployment = api.read_deployment_by_name(f"hpo-retune/{study}")
                if len(runs := started_runs(api, deployment)) >= 2 and not deployment.paused:
                    api.pause_deployment(deployment.id)
                ends.append(len(runs) >= 2 and all(run.state.is_final() for run in runs))
            return all(ends)

        def has_pool():
            fired_twice(served)
            return pooled in [pool.name for pool in api.read_work_pools()]

        eventually(has_pool, tmp_path)
        monkeypatch.setenv("TABLE_PASSWORD", PASSWORD)
        with temporary_settings({"api.url": url}):
            with pytest.raises(InputError, match="workers elsewhere would lose it"):
                deploy_studies([files[pooled]], pooled)
            with pytest.raises(InputError, match=f"Did you mean '{pooled}'"):
                deploy_studies([files[pooled]], f"{pooled}s", shared_disk=True)
            deploy_studies([files[pooled]], pooled, shared_disk=True)
            with pytest.raises(InputError, match="is deployed on the work pool"):
                serve_studies([files[pooled]], 0)
        eventually(lambda: status(pooled).next_run, tmp_path)
        eventually(lambda: fired_twice(served, pooled), tmp_path)

        for study in (served, pooled):
            deployment = api.read_deployment_by_name(f"hpo-retune/{study}")
            runs = started_runs(api, deployment)
            assert all(run.auto_scheduled and run.state.is_completed() for run in runs), runs
            assert PASSWORD not in "".join(x.model_dump_json() for x in (deployment, *runs))
            assert deployment.entrypoint == "prefect_hpo.flows.retune"
            watch = api.read_deployment_by_name(f"hpo-check/{study}")
            assert (watch.entrypoint, len(watch.schedules)) == ("prefect_hpo.flows.check", 1)
            second = check_two_searches(client, study)
            outcome = "rejected" if second.decision == "rejected" else "promoted"
            told = f"{study} {outcome}: {second.reason}"
            eventually(lambda told=told: told in messages, tmp_path)
        assert not (tmp_path / "elsewhere" / "mlflow.db").exists()
        assert f"{served}: first: " in log.read_text()

        worker.terminate()
        worker.wait(300)
        serve.send_signal(signal.SIGTERM)
        assert serve.wait(300) == 0, log.read_text()
        assert not is_alive(server)
    report = json.loads(run_command("status", served, "--json").stdout)
    assert report["champion_version"] >= 1
    assert (report["next_run"], report["stale"]) == (None, False)


def check_two_searches(client, name):
    first, second, *_ = [run for run in reversed(status(name).runs) if run.version]
    assert (first.decision, first.version, second.version) == ("first", 1, 2)
    assert second.decision in ("better", "refreshed", "rejected")
    assert second.rows > first.rows
    assert second.started >= first.ended

    def trials(search):
        return trial_runs(client, SimpleNamespace(name=name, run_id=search.run_id))

    winner = next(run for run in trials(first) if "hpo.best" in run.data.tags)
    assert trial_params(trials(second)[0]) == trial_params(winner)
    journal = Path(client.download_artifacts(second.run_id, "journal.jsonl"))
    assert json.loads(journal.read_text().splitlines()[0])["precedents"]
    assert "champion_score" in client.get_run(second.run_id).data.metrics
    return second
