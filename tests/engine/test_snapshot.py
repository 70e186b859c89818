"""What `resume` reads is plain, versioned data, and gives the same search again."""

import json

import numpy as np
import pytest
from fault_helpers import LINE, disk_filling_up, journals, losses
from gate_helpers import sales
from helpers import churn_table
from scipy.stats import loguniform
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from prefect_hpo import (
    Bilevel,
    FlowSearchCV,
    InputError,
    SearchError,
    minimize,
    outcome,
    resume,
    tune,
)
from prefect_hpo.engine.snapshot import load_snapshot, save_snapshot
from prefect_hpo.study.loading import load_function_study, load_study

QUIET = {"workers": 1, "progress": False}


def stopped(name, search):
    """The folder of a search that was cut off, checked to name none of this package's classes."""
    with disk_filling_up(4), pytest.raises(SearchError, match="disk is full"):
        search()
    (journal,) = journals(name)
    assert json.loads((journal.parent / "snapshot.json").read_text())["format"] == 1
    assert b"prefect_hpo" not in (journal.parent / "objects.pickle").read_bytes()
    return journal.parent


def test_a_splitter_that_never_repeats_itself_keeps_its_folds(name):
    # The parameter changes nothing, so the scores are equal only on equal folds.
    study = {"name": name, "target": "y", "model": Ridge(), "space": {"random_state": [1, 2, 3]}}
    study |= {"cv": KFold(2, shuffle=True), "strategy": "grid", "register": False, **QUIET}
    stopped(name, lambda: tune(sales(), **study))
    resume(name, progress=False)
    assert len(losses(name)) == 3
    assert len({loss for _, loss in losses(name)}) == 1


def test_an_estimators_search_resumes(name):
    rows = sales()
    search = FlowSearchCV(Ridge(), {"alpha": [900.0, 1.0, 90.0]}, name=name, workers=1)
    stopped(name, lambda: search.fit(rows[["a", "b"]], rows.y))
    assert resume(name, progress=False).best_params == {"alpha": 1.0}


def test_an_outcome_search_resumes(name):
    tune(sales(), name=name, target="y", model="linear", strategy="random", trials=1, **QUIET)
    options = {"reference": sales(), "count": 1, "evaluations": 1200, **QUIET}
    whole = outcome(name, name=f"{name}_whole", **options)
    stopped(f"{name}-outcome", lambda: outcome(name, **options))
    assert resume(f"{name}-outcome", progress=False).proposals == whole.proposals


def test_checkpoints_of_other_code_are_trained_again(name):
    def descend(params, budget, checkpoint):
        checkpoint["at"] = checkpoint.get("at", 9.0) / 2 + params["x"]
        return abs(checkpoint["at"])

    study = {"strategy": "pbt", "trials": 8, "max_budget": 4, **QUIET}
    minimize(descend, LINE, name=f"{name}_whole", **study)
    folder = stopped(name, lambda: minimize(descend, LINE, name=name, **study))
    record = json.loads((folder / "unfinished.json").read_text())
    (folder / "unfinished.json").write_text(json.dumps({**record, "build": "another"}))
    assert [path.write_text("?") for path in folder.glob("checkpoint-*")]
    resume(name, progress=False)
    assert losses(name) == losses(f"{name}_whole")


def test_settings_come_back_with_their_types(tmp_path):
    space = {"hidden_layer_sizes": [(8,), (8, 8)], "alpha": loguniform(1e-4, 1), "$object": {1: 2}}
    options = {"target": "churn", "read": {"missing": ["?"]}, "worker_memory": "1GB", "nested": 2}
    study = load_study(churn_table(30), name="kept", space=space, timeout="2m", **options)
    save_snapshot(tmp_path / "s.json", study.without_addresses(), {"folds": [(np.arange(2),)]})
    again, inputs = load_snapshot(tmp_path / "s.json")
    assert again.space["alpha"].args == space["alpha"].args
    again.space["alpha"] = space["alpha"]
    assert again == study.without_addresses()
    assert inputs["folds"][0][0].tolist() == [0, 1]


def test_a_bilevel_is_stored_as_its_parts(tmp_path):
    losses = Bilevel(lambda w, h, data: w + h, lambda w, h, data: data, 1.0, {"a": 2.0}, data=3)
    save_snapshot(tmp_path / "s.json", load_function_study(losses), {})
    again = load_snapshot(tmp_path / "s.json")[0].objective
    assert (again.training_loss(1, 2, 0), again.hyper, again.bounds) == (3, {"a": 2}, losses.bounds)
    assert b"prefect_hpo" not in (tmp_path / "objects.pickle").read_bytes()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "s.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade"):
        load_snapshot(tmp_path / "s.json")
