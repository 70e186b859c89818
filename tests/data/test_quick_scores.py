import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from prefect_hpo.data.prepared import check_table, split_table
from prefect_hpo.data.scoring import QUICK_FORMULAS, _area_under_curve
from prefect_hpo.study.schema import Study
from prefect_hpo.training.fitting import TrainingRows

LABELS = {"binary": ["no", "yes"], "multiclass": ["a", "b", "c"], "regression": [0.5, 2.0, 7.5]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    ("task", "metric"), [(t, m) for t in QUICK_FORMULAS for m in QUICK_FORMULAS[t]]
)
def test_a_quick_score_is_scikit_learns_on_any_resample(task, metric, weight):
    rng = np.random.default_rng(0)
    codes = rng.integers(len(LABELS[task]), size=120)
    rows = pd.DataFrame({"x": codes + rng.normal(size=120), "w": rng.random(120)})
    rows["y"] = np.array(LABELS[task])[codes]
    data = {"source": rows, "target": "y", "task": task, "weight": weight}
    table = split_table(
        check_table(Study(name="quick", data=data, model="linear", metric=metric), rows)
    )
    (model,), split = table.models.models.values(), table.folds.split
    predictor = TrainingRows(table.dataset, model, split.search).fit({}).predictor
    predictions = table.metric.predictions(predictor, split.holdout)
    for sample in (slice(None), [0], [0, 0], *rng.integers(len(split.holdout), size=(5, 20))):
        expected = predictions.score(sample)
        assert predictions.score_of(sample) == pytest.approx(expected, nan_ok=True)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=30))
def test_tied_scores_count_half_in_the_area_under_the_curve(pairs):
    truth, scores = map(np.array, zip(*pairs, (True, 1), (False, 2), strict=True))
    assert _area_under_curve(truth, scores) == pytest.approx(roc_auc_score(truth, scores))
