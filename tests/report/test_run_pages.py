"""Real searches, as MLflow's and Prefect's pages show them."""

import re
import shutil
import threading
import time
import uuid

import pytest
from helpers import churn_table
from playwright.sync_api import expect, sync_playwright
from prefect.client.schemas.filters import ArtifactFilter

from prefect_hpo import minimize, tune
from prefect_hpo.core.text import artifact_key
from prefect_hpo.deployments import run_page
from prefect_hpo.deployments.servers.mlflow_server import mlflow_ui
from prefect_hpo.engine.kinds import table_defaults
from prefect_hpo.report import links
from prefect_hpo.report import page as report_page
from prefect_hpo.report.summary import as_text

LEAK = "<b>x</b> *y* $z$ [a](b) &lt; :smile: a|b"
LABEL = "<i>$gone$"
PATIENCE_SECONDS = 180
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def retuned(shared_home):
    """The second search of a study whose table has awkward names and a leaking column."""
    table = churn_table(300).replace({"churn": {"Yes": LABEL}})
    table[LEAK] = (table.churn == LABEL).map({True: "cell-one", False: "cell-two"})
    options = {"name": f"pages_{uuid.uuid4().hex[:6]}", "target": "churn", "model": "linear"}
    options |= {"space": {"C": {"low": 0.01, "high": 100.0}, "tol": [1e-3, 1e-4]}, "cv": 2}
    options |= {"metric": "neg_log_loss", "strategy": "random", "workers": 1, "progress": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_defaults, "LEAST_WAIT_SECONDS", PATIENCE_SECONDS)
        tune(table, trials=1, **options)
        return tune(table, trials=10, seed=1, short_retunes=False, **options)


def artifacts(prefect_client, name, what):
    wanted = ArtifactFilter(key={"any_": [artifact_key(name, what)]})
    return prefect_client.read_artifacts(artifact_filter=wanted, sort="CREATED_DESC")


def test_the_terminal_and_prefect_show_the_summary(retuned, client, prefect_client):
    text, report_url = as_text(retuned), links.artifact_url(retuned.run_url, "report.html")

    assert [rival["name"] for rival in retuned.rivals] == ["champion v1", "defaults"]
    assert retuned.rivals[0]["score"] == retuned.champion_score and not retuned.report_gaps
    assert re.search(rf"Check +The column {re.escape(repr(LEAK))}", text)
    assert f"prefect-hpo ui, then {report_url}" in text
    assert f"]({retuned.run_url})" in artifacts(prefect_client, retuned.name, "summary")[0].data
    board = artifacts(prefect_client, retuned.name, "leaderboard")[0].data.splitlines()
    assert board[2].startswith(f"| {retuned.best_trial} | {retuned.cv_score:.5g} |")
    assert links.latest_search(client).info.run_id == retuned.run_id


def test_the_dag_runs_from_sample_to_report(retuned, prefect_client):
    graph = prefect_client.request("GET", f"/flow_runs/{retuned.flow_run_id}/graph").json()

    step = {node["id"]: re.sub(r" \d+$", "", node["name"]) for node in graph}
    edges = {(step[up["id"]], step[n["id"]]) for n in graph for up in n["upstream_dependencies"]}
    loop = {("sample", "train"), ("train", "evaluate"), ("evaluate", "prune"), ("prune", "sample")}
    ending = {("prune", "refit"), ("refit", "score holdout"), ("score holdout", "register")}
    on_all_rows = {("score holdout", "refit"), ("refit", "register")}
    assert edges == loop | ending | on_all_rows | {("register", "report")}


@pytest.mark.skipif(not shutil.which("chromium"), reason="No chromium on PATH")
def test_mlflow_shows_the_summary_and_the_report(retuned, client):
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with mlflow_ui(client.tracking_uri, 0) as served, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1900, "height": 1000})
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.route(lambda url: not url.startswith((served, "blob:")), lambda route: route.abort())

        def visit(url):
            page.goto(f"{served}/#{url.partition('#')[2]}")

        visit(retuned.run_url)
        expect(page.get_by_text(f"{retuned.decision.capitalize()}: version 2")).to_be_in_viewport()
        page.get_by_text("Show more").click()
        expect(page.get_by_text(f"The column {LEAK!r} predicts")).to_be_visible()
        expect(page.get_by_role("row", name="Defaults")).to_contain_text(
            f"{retuned.default_score:.5g}"
        )
        expect(page.get_by_role("link", name="Flow run in Prefect")).to_have_attribute(
            "href", re.compile(f"/runs/flow-run/{retuned.flow_run_id}")
        )

        visit(page.get_by_role("link", name="Report with plots").get_attribute("href"))
        report = page.frame_locator("iframe")
        expect(report.locator(".caution").first).to_contain_text(LEAK)
        expect(report.locator("figure h3")).to_have_text(
            [
                "Progress",
                "Parameter importance",
                "Slices",
                "Parallel coordinates",
                "Confusion matrix",
                "Calibration",
                "History of the study",
            ]
        )
        for plot in report.locator("figure svg").all():
            assert plot.evaluate("svg => svg.getBBox().width * svg.clientHeight") > 30_000
            assert plot.locator("path").count() > 3
        assert LABEL in report.locator("svg text").all_text_contents()
        assert "cell-" not in report.locator("body").inner_html()


def test_progress_shows_during_a_search_whose_report_then_fails(
    name, client, prefect_client, tmp_path, monkeypatch
):
    seen, released = [], tmp_path / "released"

    def objective(params):
        while params["x"] == 2 and not released.exists():
            time.sleep(0.05)
        return params["x"]

    def watch():
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline and not seen:
            bars = [bar for bar in artifacts(prefect_client, name, "progress") if bar.data == 50]
            seen.extend(bars and artifacts(prefect_client, name, "leaderboard"))
            time.sleep(0.2)
        released.touch()

    monkeypatch.setattr(run_page, "UPDATE_SECONDS", 0.2)
    monkeypatch.setattr(run_page, "LONGEST_LAST_UPDATE_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(report_page, "as_html", lambda report: 1 / 0)
    threading.Thread(target=watch, daemon=True).start()
    options = {"name": name, "strategy": "manual", "workers": 1, "progress": False}

    result = minimize(objective, start=[{"x": 5}, {"x": 2}], **options)

    assert seen[0].data.splitlines()[2].startswith("| 0 | 5 |")
    assert [bar.data for bar in artifacts(prefect_client, name, "progress")] == [100]
    run, gap = client.get_run(result.run_id), "The report could not be made (ZeroDivisionError)."
    assert (result.best_value, run.info.status) == (2, "FINISHED")
    assert gap in as_text(result) and gap in run.data.tags["mlflow.note.content"]


def test_links_follow_the_ports_that_the_ui_last_used(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HPO_HOME", str(tmp_path))
    path = "/#/experiments/1/runs/r?workflowType=machine_learning"

    assert links.run_url("sqlite:///x", "1", "r") == f"http://127.0.0.1:5000{path}"
    links.remember_port("mlflow", "http://127.0.0.1:5001")
    assert links.run_url("sqlite:///x", "1", "r") == f"http://127.0.0.1:5001{path}"
    assert links.run_url("https://ml.example/", "1", "r") == f"https://ml.example{path}"
