"""What the workers learn on tables, below the flow."""

import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from helpers import plan_for
from sklearn.linear_model import RidgeCV

from prefect_hpo.core.jobs import Job
from prefect_hpo.registry.packaging import FittedModel
from prefect_hpo.study.descent import INNER_LOSS
from prefect_hpo.training.gradient.sample import inner_folds

SMALL = {"cv": 2, "warm_start": False}


def noisy_table(rows=300, columns=6, kind="regression", seed=0):
    """Only x0 and x1 matter."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((rows, columns))).add_prefix("x")
    signal = 2 * table.x0 - table.x1 + rng.standard_normal(rows)
    classes = {"binary": [0], "multiclass": [-1, 1]}
    if kind in classes:
        signal = np.array(["low", "mid", "top"])[np.digitize(signal, classes[kind])]
    return table.assign(target=signal)


def slopes(loss, point, step):
    return [
        (loss(point + step * a) - loss(point - step * a)) / (2 * step) for a in np.eye(len(point))
    ]


@pytest.mark.parametrize(
    ("model", "kind", "options", "step", "error"),
    [
        ("linear", "multiclass", {"tolerance": 1e-10}, 1e-4, 1e-4),
        ("svm", "binary", {"tolerance": 1e-10, "solver_steps": 200}, 1e-4, 1e-3),
        ("mlp", "regression", {"layers": [8], "training_steps": 30}, 3e-2, 3e-2),
    ],
)
def test_presets_match_finite_differences_and_their_exports(model, kind, options, step, error):
    table = noisy_table(200, 3, kind).assign(weight=np.linspace(0.2, 5, 200))
    strategy = {"name": "hypergradient", "splits": 2, **options}
    plan = plan_for(table, model=model, strategy=strategy, weight="weight", **SMALL)
    learner = plan.work.fold_learner(0)
    descent, start = learner._descent({}), learner.start({})
    hyper = start.hyper + np.random.default_rng(0).normal(0, 0.3, len(start.hyper))
    point = descent.at(hyper)
    expected = slopes(lambda h: descent.at(h).value, hyper, step)
    assert point.gradient == pytest.approx(expected, abs=error * np.abs(expected).max())
    if model == "mlp":
        assert learner.learned(point).keys() == {"weight_decay", "learning_rate"}
        return
    # Trained on every row and scored on them too, JAX's model is scikit-learn's.
    sample, split = learner.sample, learner.splits[0]
    everything = split["trained"] + split["scored"]
    data = split | {
        "trained": everything,
        "scored": everything,
        "marks": np.resize(sample.x, (200, 3)),
    }
    ours = learner.hypergradient(hyper, data, learner.hypergradient.cold)[0]
    chances = learner.estimator(point).predict_proba(sample.x)[np.arange(len(sample.y)), sample.y]
    theirs = -np.average(np.log(chances), weights=sample.weights)
    assert ours == pytest.approx(theirs, rel=5e-3)


@pytest.fixture(scope="module")
def wide():
    table = noisy_table(2160, 60)
    return table, plan_for(
        table[:160], strategy="hypergradient", holdout=0, register=False, **SMALL
    )


def test_penalties_per_feature_beat_the_best_single_one(wide):
    table, plan = wide
    first, rows = plan.problem.starts[0], plan.table.folds.split.search
    params = first | plan.work.run(Job(0, 0, first, 40), None)[0].chosen
    model = FittedModel.load(plan.work.refit([(params, 40)], rows)[0]).predictor
    x, y = table.drop(columns="target"), table.target
    single = RidgeCV(np.geomspace(0.01, 1e4, 61)).fit(x[:160], y[:160]).predict(x[160:])
    ours = model.respond("predict", model.encode(x[160:]))
    assert np.mean((ours - y[160:]) ** 2) < 0.9 * np.mean((single - y[160:]) ** 2)
    penalties = plan.work.learned(params, rows)["penalty"]
    assert set(sorted(penalties, key=penalties.get)[:2]) == {"x0", "x1"}


def test_blocks_through_checkpoints_equal_one_run(wide):
    work, params = wide[1].work, wide[1].problem.starts[0]
    early, checkpoint = work.run(Job(0, 0, params, 5, last=False), None)
    resumed, _ = work.run(Job(1, 0, params, 15, parent=0), pickle.loads(pickle.dumps(checkpoint)))
    assert resumed == work.run(Job(2, 0, params, 15), None)[0]
    assert resumed.loss < early.loss
    assert not early.chosen


def test_scored_rows_do_not_reach_what_a_fold_learns(wide):
    table, plan = wide
    params, changed = plan.problem.starts[0], table[:160].copy()
    changed.loc[plan.table.folds[0][1], "target"] *= -3
    other = plan_for(changed, strategy="hypergradient", holdout=0, register=False, **SMALL)
    states = [each.work.run(Job(0, 0, params, 5), None)[1].state for each in (plan, other)]
    assert np.array_equal(states[0][0].hyper, states[1][0].hyper)
    assert not np.allclose(states[0][1].hyper, states[1][1].hyper)


def test_a_descent_that_only_overfits_stops_and_keeps_the_shared_penalty(wide):
    table = wide[0][:160].copy()
    signal = table.drop(columns="target").sum(axis=1)
    table["target"] = signal + 4 * np.random.default_rng(0).standard_normal(160)
    plan = plan_for(table, strategy="hypergradient", holdout=0, register=False, **SMALL)
    result, progress = plan.work.run(Job(0, 0, {"step_size": 1.0, "shrinkage": 0.01}, 40), None)
    assert (result.chosen, progress.steps) == ({"steps": 0}, 10)


def test_gradient_gp_gets_the_slope_of_the_inner_loss(wide):
    plan = plan_for(wide[0][:160], strategy="gradient_gp", holdout=0, register=False, **SMALL)
    low, middle, high = (plan.work.run(Job(0, 0, {"penalty": p}), None)[0] for p in (1.9, 2, 2.1))
    expected = (high.measures[INNER_LOSS] - low.measures[INNER_LOSS]) / 0.2
    assert middle.gradient == {"penalty": pytest.approx(expected, rel=0.03)}


@pytest.mark.parametrize("role", ["group", "time"])
def test_inner_splits_keep_groups_and_time_order(role):
    table = noisy_table(600).assign(key=np.random.default_rng(0).integers(100, size=600))
    plan = plan_for(
        table, strategy={"name": "hypergradient", "rows": 100}, **{role: "key"}, **SMALL
    )
    for outer, _ in plan.table.folds:
        for train, scored in inner_folds(plan.table.folds, outer, plan.work.settings):
            assert set(train) | set(scored) <= set(outer)
            assert len(train) + len(scored) <= 100
            assert not set(table.key[train]) & set(table.key[scored])
            assert role == "group" or table.key[train].max() < table.key[scored].min()


@pytest.mark.parametrize("response", ["hypernetwork", "stn", "delta_stn"])
def test_self_tuning_drops_inputs_out_less_when_they_are_all_needed(response):
    table = noisy_table(600, 2)
    strategy = {"name": "self_tuning", "response": response, "layers": [8]}
    learner = plan_for(table, strategy=strategy, **SMALL).work.fold_learner(0)
    start = learner.start({})
    before, after = map(learner.learned, (start, learner.advance(start, {"step_size": 0.03}, 500)))
    assert after["dropout"]["layer 1"] < before["dropout"]["layer 1"] / 2
    assert after["weight_decay"] != before["weight_decay"]


def test_darts_keeps_the_layers_that_a_hard_target_needs_and_exports_plain_numpy():
    table = noisy_table(1500, 2)
    table["target"] = np.where(np.sin(3 * table.x0) * table.x1 > 0, "in", "out")
    strategy = {"name": "darts", "layers": [16, 16], "training_steps": 800}
    plan = plan_for(table, strategy=strategy, **SMALL)
    params, split = {"step_size": 0.03, "steps": 300}, plan.table.folds.split
    fitted = FittedModel.load(plan.work.refit([(params, 300)], split.search)[0])
    assert plan.work.learned(params, split.search)["layer"]["layer 2"] in ("dense", "residual")
    assert plan.table.metric.predictions(fitted.predictor, split.holdout).score() > 0.9
    assert not fitted.packages & {"jax", "jaxlib", "optax", "prefect_hpo"}
    network, x = fitted.predictor.estimator, np.array([[0.5, 1.0], [-0.5, 1.0]])
    script = (
        "import pickle, sys; sys.modules.update(jax=None, prefect_hpo=None);"
        "network, x = pickle.load(sys.stdin.buffer); print(network.predict(x))"
    )
    sent = cloudpickle.dumps((network, x))
    answer = subprocess.run([sys.executable, "-c", script], input=sent, capture_output=True)
    assert answer.stdout.strip() == b"[0 1]", answer.stderr
