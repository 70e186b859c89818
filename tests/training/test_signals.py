"""Columns with many categories, and free text, keep what they say about the target."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import plan_for
from sklearn.linear_model import Ridge

from benchmarks.retuning import Retunes
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.training.fitting import TrainingRows

NOISE = 5


def fitted(table, **options):
    plan = plan_for(table, cv=2, **options)
    pickled, _ = plan.work.refit([(plan.problem.starts[0], 1)], np.arange(len(table)))
    return Predictor(**pickle.loads(pickled)), pickled


def jobs(rows, seed, effect=20, titles=400):
    rng, pay = np.random.default_rng(seed), np.random.default_rng(99).normal(0, effect, titles)
    job, x = rng.integers(0, titles, rows), rng.normal(size=rows)
    target = pay[job] + 5 * x + rng.normal(0, NOISE, rows)
    return pd.DataFrame({"job": [f"title-{n}" for n in job], "x": x, "target": target})


def error(predictor, later):
    return np.sqrt(np.mean((predictor.answer("predict", later) - later.target) ** 2))


@pytest.mark.parametrize("model", ["hist_gradient_boosting", "linear", "lightgbm", Ridge()])
def test_hundreds_of_categories_keep_their_signal(model):
    predictor, pickled = fitted(jobs(5000, 0), model=model)
    assert error(predictor, jobs(2000, 1)) < 1.25 * NOISE
    assert b"title-" not in pickled


def test_categories_that_mean_nothing_are_not_learned_by_heart():
    later, *tables = (jobs(2000, seed, effect=0, titles=1000) for seed in range(5))
    errors = [[error(fitted(x)[0], later) for x in (t, t.drop(columns="job"))] for t in tables]
    with_jobs, without = np.mean(errors, axis=0)
    assert with_jobs < 1.02 * without


def test_a_categorys_signal_is_its_mean_shrunk_by_the_ratio_of_variances():
    table = jobs(20_000, 0, effect=NOISE / 2, titles=2000).assign(
        target=lambda t: t.target - 5 * t.x
    )
    predictor, _ = fitted(table, model=Ridge())
    first, prior = table[table.job == table.job[0]], table.target.mean()
    signal = predictor.encode(pd.DataFrame({"job": [table.job[0], "new"], "x": 0.0})).iloc[:, 0]

    shrunk = (first.target - prior).sum() / (len(first) + 4)
    assert (signal - prior).tolist() == pytest.approx([shrunk, 0], rel=0.05, abs=1e-9)


def test_no_rows_signal_comes_from_its_own_group():
    table = jobs(3000, 0).assign(shop=lambda t: t.job)
    plan = plan_for(table, model=Ridge(), group="shop")
    training = TrainingRows(plan.table.dataset, plan.work.models.models["Ridge"], np.arange(3000))
    assert training.x.iloc[:, 0].to_numpy() == pytest.approx(table.target.mean())


def reviews(rows, seed, moods):
    rng = np.random.default_rng(seed)
    words = {"bad": ["late", "broken"], "good": ["quick", "lovely"], "odd": ["purple", "loud"]}
    target = rng.choice(moods, rows)
    filler = lambda: " ".join(f"word{n}" for n in rng.integers(0, 300, 5))  # noqa: E731
    texts = [f"{filler()} {rng.choice(words[each])}!" for each in target]
    return pd.DataFrame({"review": texts, "target": target})


@pytest.mark.parametrize("moods", [["bad", "good"], ["bad", "good", "odd"]])
def test_free_text_is_learned_from_and_not_kept(moods):
    predictor, pickled = fitted(reviews(600, 0, moods), model="linear")
    later = reviews(300, 1, moods)

    assert np.mean(predictor.answer("predict", later) == later.target) > 0.95
    assert predictor.answer("predict", [{"review": None}, {"review": "LOVELY"}])[1] == "good"
    assert b"lovely" not in pickled


def test_a_table_of_free_text_is_retuned_and_served():
    table, state = (
        reviews(900, 0, ["bad", "good"]),
        Retunes({"target": "target", "model": "linear"}),
    )
    decisions = [(state := state.after(table[:rows])).verdict.promotes for rows in (700, 900)]
    assert decisions == [True, True]
