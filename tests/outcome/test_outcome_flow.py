import io
import json
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest
from helpers import churn_table, trial_runs
from typer.testing import CliRunner

from prefect_hpo import InputError, outcome, resume, status, tune
from prefect_hpo.cli.main import app
from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.engine.kinds.kind import distinct_trials
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.search import Search
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.report.summary import as_text
from prefect_hpo.study.space_spec import parse_space

FILE = """
model: {name}
reference: churn.parquet
label: "Yes"
count: 3
islands: 3
evaluations: 1200
workers: 1
constraints: [{{sum: [spend], high: 150}}]
"""


def test_from_a_tuned_model_to_proposals(name, client, prefect_client, tmp_path, monkeypatch):
    table = churn_table().replace({"plan": {"007": "=1+1"}})
    table.to_parquet(tmp_path / "churn.parquet")
    (file := tmp_path / "leavers.yaml").write_text(FILE.format(name=name))
    quick = {"model": "linear", "strategy": "random", "trials": 4, "cv": 2, "workers": 1}
    tuned = tune(table, name=name, target="churn", alternatives=2, progress=False, **quick)

    first, second = json.loads(tuned.to_json())["alternatives"]
    assert (first["params"], first["score"]) == (tuned.best_params, tuned.cv_score)
    assert second["params"] != first["params"] and second["score"] <= first["score"]
    tagged = [run.data.tags.get("hpo.alternative") for run in trial_runs(client, tuned)]
    assert [tagged[each["trial"]] for each in (first, second)] == ["1", "2"]
    for text in (as_text(tuned), client.get_run(tuned.run_id).data.tags["mlflow.note.content"]):
        assert "Alternative 2" in text

    for options, message in [({"label": "Yse"}, "Did you mean 'Yes'"), ({"name": name}, "a study")]:
        with pytest.raises(InputError, match=message):
            outcome(file, **options)

    arguments = [file, "--freeze", "age=45", "--bound", "spend=20:", "-o", tmp_path / "out.csv"]
    answer = CliRunner().invoke(app, ["outcome", *map(str, arguments), "--json"])
    assert answer.exit_code == 0, answer.exception
    whole = json.loads(answer.stdout)
    inputs = pd.DataFrame([each["inputs"] for each in whole["proposals"]])
    assert (inputs.age == 45).all() and inputs.spend.between(20, 150).all()
    assert len(inputs) == 3 and inputs.plan[0] == "=1+1"
    served = mlflow.pyfunc.load_model(client.get_model_version(name, "1").source)
    chances = served.predict(inputs, params={"method": "predict_proba"})["Yes"]
    assert [each["value"] for each in whole["proposals"]] == pytest.approx(chances.tolist())
    nearest = whole["proposals"][0]["nearest"]
    assert nearest["target"] == table.churn[nearest["row"] - 1]

    def artifact(path):
        return Path(client.download_artifacts(whole["run_id"], path, tmp_path)).read_bytes()

    assert artifact("proposals.png").startswith(b"\x89PNG")
    assert artifact("proposals.csv") == (tmp_path / "out.csv").read_bytes()
    written = pd.read_csv(io.BytesIO(artifact("proposals.csv")))
    assert written["(kind)"].tolist() == ["proposal", "nearest real row"] * 3
    assert written.plan[0] == "'=1+1"
    flow_run = prefect_client.read_flow_run(whole["flow_run_id"])
    assert prefect_client.read_flow(flow_run.flow_id).name == "hpo-outcome"

    def tell_then_stop(search, job, tell=Search.tell):
        dropped = tell(search, job)
        if job.number == 1:
            raise RuntimeError("planted stop")
        return dropped

    same = {"freeze": {"age": 45}, "bounds": {"spend": {"low": 20}}, "progress": False}
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="planted stop"):
        patch.setattr(Search, "tell", tell_then_stop)
        outcome(file, **same)
    with pytest.raises(InputError, match="has changed"):
        resume(file, progress=False)
    resumed = resume(f"{name}-outcome", progress=False)
    assert resumed.proposals == whole["proposals"]
    assert len(trial_runs(client, resumed)) == 3
    assert "Proposal (nearest real)" in as_text(resumed)
    assert [run.run_id for run in status(name).runs] == [tuned.run_id]


def test_alternatives_come_from_different_valleys():
    def two_valleys(job):
        x = job.params["x"]
        return Result(min(abs(x - 0.2), abs(x - 0.8) + 0.01))

    problem = Problem(parse_space({"x": {"low": 0.0, "high": 1.0}}), trials=101)
    strategy = make_strategy("random", problem)
    ledger = Simulation(strategy, two_valleys).run().ledger
    ranked = ledger.ranked()
    bests = [next(t for t in ranked if (t.params["x"] < 0.5) == left) for left in (True, False)]
    found = distinct_trials(ledger, ranked[0], 2)
    assert found == sorted(bests, key=ranked.index)
    assert all(trial in ranked[:26] for trial in distinct_trials(ledger, ranked[0], 6))
