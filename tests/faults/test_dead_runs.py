import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from fault_helpers import LINE
from helpers import churn_table, plan_for
from prefect import flow
from prefect.states import Running
from scipy.stats import uniform

from benchmarks.planning import header_of, plan_of
from prefect_hpo import InputError, resume, status
from prefect_hpo.deployments import flow_runs
from prefect_hpo.deployments.servers.prefect_server import prefect_api
from prefect_hpo.engine import dead_runs
from prefect_hpo.engine.entry import Request, open_session
from prefect_hpo.engine.fingerprint import digest
from prefect_hpo.engine.search_folder import SearchFolder
from prefect_hpo.engine.snapshot import keeping_study
from prefect_hpo.flows.orchestrator import InOwnFlow
from prefect_hpo.study.loading import load_function_study, load_study
from prefect_hpo.tracking.journal import first_line
from prefect_hpo.tracking.store import ensure_experiment

TOKEN = "s3cr3t-t0k3n"


def test_only_the_runs_of_dead_searches_are_closed(name, client, prefect_client):
    experiment = ensure_experiment(client, name)

    def search(title, silent_for, *, is_ours=False, attempt=1):
        folder = SearchFolder(name, f"{name}-{title}")
        flow_run = prefect_client.create_flow_run(flow(name="any")(lambda: 0), state=Running())
        if is_ours:
            folder.note(flow_runs={str(flow_run.id): attempt})
        tags = {"hpo.search": folder.search_id, "hpo.kind": "table"}
        tags |= {"hpo.holder": folder.record.holder, "hpo.alive": time.time() - silent_for}
        tags |= {"hpo.flow_run_id": str(flow_run.id), "hpo.flow_run_count": attempt}
        run_id = client.create_run(experiment, tags=tags).info.run_id
        client.log_param(run_id, "strategy", "random")
        return folder, lambda: (
            client.get_run(run_id).info.status,
            prefect_client.read_flow_run(flow_run.id).state_name,
        )

    (alive, here), (_, killed) = search("a", 999, is_ours=True), search("b", 0, is_ours=True)
    (_, elsewhere), (_, silent) = search("c", 5), search("d", 999)
    _, retried = search("e", 999, attempt=0)
    with alive.held(), prefect_api():
        dead_runs.close_dead_runs(client, name, flow_runs.close)
        dead_runs.close_dead_flow_runs(name, flow_runs.close)
        with pytest.raises(InputError, match="still running elsewhere"):
            resume(name, run=f"{name}-c")

    assert here() == elsewhere() == ("RUNNING", "Running")
    assert killed() == silent() == ("KILLED", "Crashed")
    assert retried() == ("KILLED", "Running")
    assert status(name).stale_reason == "The last run died."
    assert here()[0] == "KILLED"


def test_a_run_stopped_before_its_search_began_starts_over(name, capsys):
    study = load_function_study(lambda p: 0, space=LINE, name=name, strategy="random", trials=1)
    with pytest.raises(KeyboardInterrupt), keeping_study(study):
        raise KeyboardInterrupt

    assert f"resume {name}" in capsys.readouterr().err
    assert resume(name, progress=False).trials["complete"] == 1


def test_no_credential_is_written_to_the_home(name, shared_home, tmp_path):
    churn_table(100).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "old.csv").write_text("C,score\n1,0.5\n2,0.6\n")
    files = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    Thread(target=files.serve_forever, args=[0.02], daemon=True).start()
    url = f"http://me:{TOKEN}@127.0.0.1:{files.server_port}/{{}}.csv?key={TOKEN}"
    old = {"csv": url.format("old"), "score": "score", "direction": "maximize"}
    options = {"target": "churn", "model": "linear", "strategy": "tpe", "register": False}
    study = load_study(url.format("t"), name=name, precedents=[old], workers=1, **options)

    with (
        files,
        keeping_study(study),
        open_session(plan_of(study), Request(InOwnFlow()), name) as session,
    ):
        files.shutdown()
        written = [path for path in (shared_home / "searches" / name).rglob("*") if path.is_file()]
        assert session.folder.snapshot in written
        assert not [path for path in written if TOKEN.encode() in path.read_bytes()]


def test_a_digest_follows_what_a_function_computes_and_not_where_it_lies():
    def scaled(factor):
        return lambda params: factor * params["x"]

    before = digest([scaled(2), {"x": uniform(0, 1)}])
    uniform().rvs()  # SciPy's distributions carry the global generator.

    assert digest([scaled(2), {"x": uniform(0, 1)}]) == before
    assert digest([scaled(3), {"x": uniform(0, 1)}]) != before
    assert digest([scaled(2), {"x": uniform(0, 2)}]) != before


def test_identity_columns_that_were_assumed_in_an_outage_are_not_inherited(name, client, tmp_path):
    table = churn_table(100)
    study = {"name": name, "target": "churn", "model": "linear", "warm_start": False}
    header = header_of(plan_for(table, **study))
    for order, (columns, identity) in enumerate([(["age"], "sure"), (["spend"], "assumed")]):
        header.data.identity_columns, header.identity_is_sure = columns, identity == "sure"
        (tmp_path / "journal.jsonl").write_bytes(first_line(header))
        tags = {"hpo.kind": "table", "hpo.identity": identity}
        run_id = client.create_run(ensure_experiment(client, name), order + 1, tags).info.run_id
        client.log_artifact(run_id, tmp_path / "journal.jsonl")
        client.set_terminated(run_id)

    assert plan_for(table, **study).table.identity_columns == ["age"]
