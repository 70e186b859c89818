import threading
from types import SimpleNamespace

import pytest
from helpers import plan_for
from sklearn.datasets import load_diabetes
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

from prefect_hpo.core.errors import SearchError
from prefect_hpo.engine.kinds import table_defaults
from prefect_hpo.registry.challenger import score_challenger
from prefect_hpo.registry.packaging import FittedModel

ROWS = load_diabetes(as_frame=True).frame


@pytest.fixture(scope="module")
def plan(shared_home):
    return plan_for(ROWS, model=Ridge(), space={"alpha": [0.05, 1.0]}, metric="r2")


def compared(plan, alpha, call):
    table = plan.table
    winner = FittedModel.load(plan.work.fit_once("Ridge", {"alpha": alpha})).predictor
    challenger = score_challenger(winner, table)
    result = SimpleNamespace(seconds=0, rivals=[], default_score=None, defaults_note=None)
    pool, model = SimpleNamespace(call=call), plan.work.models.models["Ridge"]
    table_defaults.DefaultsFit(table, pool, model, {"alpha": alpha}, 0).add_to(result, challenger)
    return result, challenger.holdout


def test_the_defaults_score_as_in_scikit_learn_and_the_lead_is_paired(plan, monkeypatch):
    monkeypatch.setattr(table_defaults, "LEAST_WAIT_SECONDS", 300)
    split, x = plan.table.folds.split, ROWS.drop(columns="target")
    plain = make_pipeline(SimpleImputer(), Ridge())
    plain.fit(x.iloc[split.search], ROWS.target[split.search])
    expected = r2_score(ROWS.target[split.holdout], plain.predict(x.iloc[split.holdout]))

    result, ours = compared(plan, 0.05, lambda function, limit: function(plan.work))

    (rival,) = result.rivals
    assert rival["score"] == result.default_score == pytest.approx(expected)
    assert rival["lead"] == pytest.approx(ours.value - expected)
    (low, high), (our_low, our_high) = rival["lead_interval"], ours.interval()
    assert low < rival["lead"] < high and high - low < our_high - our_low


def test_a_winner_that_is_the_defaults_needs_no_fit(plan):
    calls = []

    result, ours = compared(plan, 1.0, lambda *given, **limits: calls.append(given))

    assert (calls, result.rivals, result.default_score) == ([], [], ours.value)


def test_defaults_that_fail_or_hang_are_only_noted(plan, monkeypatch):
    def fail(*given, **limits):
        raise SearchError("The worker process died.")

    monkeypatch.setattr(table_defaults, "LEAST_WAIT_SECONDS", 300)
    failed, _ = compared(plan, 0.05, fail)
    monkeypatch.setattr(table_defaults, "LEAST_WAIT_SECONDS", 0.01)
    over = threading.Event()
    hung, _ = compared(plan, 0.05, lambda *given, **limits: over.wait())
    over.set()

    assert "failed" in failed.defaults_note and "too long" in hung.defaults_note
    assert failed.rivals == hung.rivals == []
