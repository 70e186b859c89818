import itertools

import pytest
from sklearn.model_selection import ParameterGrid

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.core.space import params_key
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space

LINE = parse_space({"x": {"low": 0.0, "high": 1.0}})


def search(spec, objective, limits=None, space=LINE, **problem):
    return (
        Simulation(make_strategy(spec, Problem(space, **problem)), objective, limits).run().ledger
    )


def in_turn(*losses):
    upcoming = itertools.chain(losses, itertools.repeat(9.0))
    return lambda job: Result(next(upcoming), seconds=1.0)


def test_patience_counts_trials_since_the_last_gain():
    ledger = search("random", in_turn(5, 6, 4, 7, 4, 8), Limits(patience=3))
    assert (len(ledger.trials), ledger.end_reason, ledger.leader.number) == (6, "patience", 2)


def test_the_target_ends_the_search():
    ledger = search("random", in_turn(5, 3, 1), Limits(target=3))
    assert (len(ledger.trials), ledger.end_reason) == (2, "target")


def test_the_trial_timeout_covers_all_of_a_trials_jobs():
    def objective(job):
        return Result(job.params["x"], seconds=job.budget)

    ledger = search("asha", objective, Limits(trial_timeout=8), trials=9, resource=Resource(high=9))
    assert not ledger.ranked()
    assert ledger.counts["failed"] >= 1


def test_a_lucky_partial_score_never_wins():
    def objective(job):
        return Result(job.params["x"] - 100 / job.budget, seconds=job.budget)

    ledger = search("asha", objective, trials=27, resource=Resource(high=9))
    assert {trial.scored[-1][0].budget for trial in ledger.ranked()} == {9}


def test_a_timeout_before_any_full_budget_finishes_the_leader():
    def objective(job):
        return Result(job.params["x"], seconds=job.budget / 10)

    ledger = search("asha", objective, Limits(timeout=0.5), resource=Resource(high=81))
    (winner,) = ledger.ranked()
    assert winner.params["x"] == min(trial.params["x"] for trial in ledger.trials.values())


@pytest.mark.parametrize("workers", [1, 5])
def test_a_grid_is_scikit_learns_with_each_point_once(workers):
    lists = {"a": [1, 2, 3], "b": ["x", None], "c": [0.01, 0.1, 1.0]}
    space = parse_space({**lists, "c": {"low": 0.01, "high": 1, "log": True}})
    ledger = search({"name": "grid", "points": 3}, in_turn(), space=space, workers=workers)

    tried = sorted(params_key(trial.params) for trial in ledger.trials.values())
    assert tried == sorted(map(params_key, ParameterGrid(lists)))


def test_sobol_draws_fill_every_cell():
    ledger = search({"name": "random", "sobol": True}, in_turn(), trials=16)
    assert sorted(int(16 * trial.params["x"]) for trial in ledger.trials.values()) == list(
        range(16)
    )


def test_tpe_learns_to_avoid_a_failing_region():
    def objective(job):
        x = job.params["x"]
        return Result(error="planted") if x < 0.5 else Result(abs(x - 0.7))

    late = list(search("tpe", objective, trials=80).trials.values())[40:]
    assert sum(trial.state == "failed" for trial in late) < 8
