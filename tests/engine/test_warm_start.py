import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from gate_helpers import sales
from helpers import trial_runs
from sklearn.neighbors import KNeighborsRegressor

from benchmarks.planning import header_of, plan_of
from prefect_hpo import tune
from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.registry.versions import Registry
from prefect_hpo.study.loading import load_study
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.tracking.history import PastSearch, recent_searches

SPACE = parse_space({"x": {"low": 0.0, "high": 1.0}})
SETTLING = Limits(settling=3)


def retune(fold_losses, strategy="random", journal=(), seconds=lambda job: 1.0, **problem):
    def objective(job):
        losses = tuple(fold_losses(job)[fold % 3] for fold in job.folds or range(3))
        return Result(float(np.mean(losses)), losses, seconds(job))

    problem = Problem(SPACE, trials=60, folds=3, starts=({"x": 0.5}, {"x": 0.6}), **problem)
    return Simulation(make_strategy(strategy, problem), objective, SETTLING, journal).run()


def noise(job):
    """Each trial gains a little on the last, and far less than the folds disagree."""
    return np.array([1, 2, 3]) + job.trial * np.array([0.1, -0.1, -0.01])


def test_gains_within_the_noise_end_a_retune_and_a_clear_gain_prolongs_it():
    settled = retune(noise).ledger
    assert (len(settled.trials), settled.end_reason) == (2 + 3, "settled")
    assert len(retune(lambda job: noise(job) - 5 * (job.trial == 4)).ledger.trials) == 5 + 3
    assert len(retune(lambda job: np.array([1, 2, 3]) - job.trial).ledger.trials) == 60


def test_a_slow_champion_is_waited_for():
    ledger = retune(noise, workers=2, seconds=lambda job: 1 if job.trial else 20).ledger
    assert (ledger.trials[0].state, ledger.end_reason) == ("complete", "settled")


@pytest.mark.parametrize("strategy", ["auto", "tpe", "cma_es", "genetic", "asha", "hyperband"])
def test_any_strategy_settles_at_the_same_point_when_resumed(strategy):
    resource = Resource(high=9) if strategy in ("asha", "hyperband") else Resource()
    whole = retune(noise, strategy, resource=resource)
    assert whole.ledger.end_reason == "settled"
    for cut in range(0, len(whole.events), 7):
        resumed = retune(noise, strategy, whole.events[:cut], resource=resource).ledger
        assert (resumed.jobs, resumed.end_reason) == (whole.ledger.jobs, "settled")


def plan_after(history, rows=300, **settings):
    settings = {"model": "linear", "strategy": "random", "trials": 20, "cv": 2, **settings}
    return plan_of(load_study(sales(rows), name="warm", target="y", **settings), history)


@pytest.fixture(scope="module")
def earlier(shared_home):
    """A full search of the linear preset, whose loss is its alpha."""
    plan = plan_after([], workers=1)

    def objective(job):
        return Result(job.params["alpha"], (job.params["alpha"],) * 2)

    ledger = Simulation(plan.new_strategy(), objective).run().ledger
    tags = {"hpo.best_trial": ledger.leader.number}
    run = SimpleNamespace(info=SimpleNamespace(run_id="1"), data=SimpleNamespace(tags=tags))
    return PastSearch(run, header_of(plan), ledger)


def test_a_repeat_on_more_rows_starts_from_the_winner_and_may_be_short(earlier):
    plan = plan_after([earlier], rows=400)
    assert plan.problem.starts == (earlier.winner.params,)
    assert len(plan.problem.precedents) == 20
    assert plan.limits.settling == 2


@pytest.mark.parametrize(
    "change",
    [
        {"trials": 200},
        {"timeout": "1h"},
        {"strategy": "tpe"},
        {"metric": "r2"},
        {"seed": 1},
        {"rows": 700},
        {"short_retunes": False},
    ],
)
def test_another_question_gets_the_history_and_a_full_search(earlier, change):
    plan = plan_after([earlier], **change)
    assert plan.problem.starts[0] == earlier.winner.params
    assert plan.limits.settling is None


def test_short_retunes_alone_do_not_justify_another(earlier):
    ledger = earlier.header.ledger([])
    vars(ledger).update(vars(earlier.ledger), end_reason="settled")
    assert plan_after([replace(earlier, ledger=ledger)]).limits.settling is None


def test_a_narrower_space_moves_the_winner_but_no_precedent(earlier):
    space = {"alpha": {"low": 0.01, "high": 1.0}, "fit_intercept": [False, True]}
    problem = plan_after([earlier], space=space).problem
    assert problem.starts == ({"alpha": 0.01, "fit_intercept": True},)
    inside = [t for t in earlier.ledger.trials.values() if t.params["alpha"] >= 0.01]
    assert len(problem.precedents) == len(inside) > 0
    assert all(each.loss == each.params["alpha"] for each in problem.precedents)


def test_history_follows_its_model_into_a_list_and_is_dropped_with_it(earlier):
    start = plan_after([earlier], model=["knn", "linear"]).problem.starts[0]
    assert start == {"model": "linear"} | {
        f"linear.{k}": v for k, v in earlier.winner.params.items()
    }
    assert not plan_after([earlier], model="knn").problem.precedents
    assert not plan_after([earlier], warm_start=False).problem.precedents


def test_a_retune_learns_from_mlflow_alone_and_meets_the_champions_scored_fit(
    name, client, shared_home
):
    # This model remembers its training rows, so a row that leaks is predicted without error.
    model = KNeighborsRegressor(weights="distance")
    space = {"n_neighbors": {"low": 2, "high": 60}}
    options = {"name": name, "target": "y", "model": model, "space": space, "refit": "all"}
    options |= {"strategy": "random", "trials": 8, "cv": 3, "workers": 1, "progress": False}
    first = tune(sales(), **options)
    shutil.rmtree(shared_home / "searches" / name)

    second = tune(sales(), **options)

    started_with = json.loads(trial_runs(client, second)[0].data.tags["hpo.params"])
    assert (started_with, second.stopped_by) == (first.best_params, "settled")
    assert (first.decision, second.decision) == ("first", "rejected")
    assert second.champion_score == pytest.approx(first.holdout_score)
    remembered = recent_searches(client, name, "table", 1)
    assert [each.run.info.run_id for each in remembered] == [second.run_id, first.run_id]
    with (registry := Registry(client, name)).downloaded(registry.version("1")) as folder:
        assert len(np.load(folder / "trained_rows.npz")["identities"]) == 500
