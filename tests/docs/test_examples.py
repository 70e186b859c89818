"""Runs the examples in the manual, each page from top to bottom in a folder of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import BIN

import prefect_hpo
from prefect_hpo.deployments.servers.prefect_server import prefect_api, wait_for_api
from prefect_hpo.study.loading import load_study

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"))


def test_the_tutorial(tmp_path, prefect_client, client):
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    for language, text in blocks("tutorial.md"):
        if language == "yaml":
            (tmp_path / "digits.yaml").write_text(text)
        else:
            shell = [sys.executable, "-c"] if language == "python" else ["sh", "-ec"]
            subprocess.run([*shell, text], cwd=tmp_path, env=environment, check=True)

    predicted, truth = (pd.read_csv(tmp_path / f) for f in ("predictions.csv", "digits-2.csv"))
    assert (predicted.prediction == truth.target).mean() > 0.8
    first, second = (client.get_model_version("digits", v).tags["hpo.decision"] for v in "12")
    assert first == "first" and second in ("better", "refreshed")


@pytest.mark.parametrize("page", ["switching.md", "functions.md", "own-flows.md"])
def test_python_examples(page, shared_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = [text for language, text in blocks(page) if language == "python"]
    assert examples
    with prefect_api():
        wait_for_api()
        exec("\n".join(examples), {"__name__": "__main__"})


def test_the_study_file_reference_has_every_key_and_a_valid_example(tmp_path):
    (tmp_path / "study.yaml").write_text(blocks("study-file.md")[0][1])
    study = load_study(tmp_path / "study.yaml")

    page = (ROOT / "docs" / "study-file.md").read_text("utf-8")
    keys = [*study.key_names(), *study.data.key_names(), *study.budget.key_names()]
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_the_api_reference_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [
        n for n in prefect_hpo.__all__ if not (getattr(prefect_hpo, n) and f"`{n}" in page)
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
