import math

import numpy as np
import pytest

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.evolution.lineage import Mutation
from prefect_hpo.hpo_strategies.evolution.operators import distinct_best
from prefect_hpo.hpo_strategies.sampler import params_table
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space

PLANE = parse_space({"x": {"low": -5.0, "high": 10.0}, "y": {"low": 0.0, "high": 15.0}})
MINIMA = [(-math.pi, 12.275), (math.pi, 2.275), (9.42478, 2.475)]
KINDS = parse_space({"x": {"low": 0.0, "high": 100.0}, "kind": ["a", "b", "c"]})


def branin(job):
    x, y = job.params["x"], job.params["y"]
    valley = y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6
    loss = valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10
    return Result(loss, seconds=job.budget, measures={"x": x})


def searched(spec, trials, seed=0, objective=branin, **more):
    strategy = make_strategy(spec, Problem(PLANE, seed, trials, **more))
    return strategy, Simulation(strategy, objective).run().ledger


def minima_among(optima):
    found = [(job.params["x"], job.params["y"]) for job, result in optima if result.loss < 0.5]
    return [m for m in MINIMA if any(math.dist(m, point) < 0.5 for point in found)]


@pytest.mark.parametrize("seed", range(3))
def test_returns_the_three_minima_of_branin_with_the_winner_first(seed):
    strategy, ledger = searched("lineage", 500, seed, workers=1 + 3 * seed)
    optima = strategy.sampler.optima()
    assert minima_among(optima) == MINIMA
    assert optima[0][0].trial == ledger.ranked()[0].number
    lines = strategy.findings()["Distinct optima"].splitlines()
    assert [int(line.split("|")[1]) for line in lines[2:]] == [job.trial for job, _ in optima]


def test_ended_lineages_are_remembered_and_make_way():
    spec = {"name": "lineage", "population": 2, "patience": 10}
    assert minima_among(searched(spec, 900)[0].sampler.optima()) == MINIMA
    # Without an end, the one place for a climber stays taken.
    assert len(minima_among(searched({**spec, "patience": 999}, 900)[0].sampler.optima())) == 1


def test_optima_keep_to_the_constraints():
    optima = searched("lineage", 400, constraints={"x": 6})[0].sampler.optima()
    assert all(job.params["x"] <= 6 for job, _ in optima)
    assert minima_among(optima) == MINIMA[:2]


def test_optima_under_halving_are_at_full_budget():
    strategy, _ = searched({"name": "asha", "sampler": "lineage"}, 150, resource=Resource(high=9))
    assert {job.budget for job, _ in strategy.sampler.optima()} == {9}


def test_there_are_no_optima_when_everything_fails():
    strategy, _ = searched("lineage", 9, objective=lambda job: Result(error="planted failure"))
    assert strategy.sampler.optima() == []
    assert strategy.findings() == {}


@pytest.mark.parametrize(
    ("reference", "spread", "shares"),
    [
        ([], 100 / math.sqrt(12), {"b": 1 / 3, "c": 1 / 3}),
        (
            [{"x": x, "kind": k} for x, k in zip([10, 20] * 2, "abbb", strict=True)],
            5,
            {"b": 0.75, "c": 0},
        ),
    ],
)
def test_mutation_follows_the_data_or_else_the_space(reference, spread, shares):
    mutation, rng = Mutation(KINDS, reference), np.random.default_rng(0)
    mutants = [mutation.apply({"x": 50.0, "kind": "a"}, 0.4, rng) for _ in range(2000)]
    assert np.std([each["x"] for each in mutants]) == pytest.approx(0.4 * spread, rel=0.05)
    for kind, share in shares.items():
        seen = np.mean([each["kind"] == kind for each in mutants])
        assert seen == pytest.approx(0.4 * share, abs=0.03)


def test_distinct_best_takes_the_best_of_each_cluster():
    pairs = [(1, "a"), (2, "a"), (1, "b"), (3, "b"), (98, "a"), (99, "a")]
    ranked = [{"x": x, "kind": kind} for x, kind in pairs]
    assert distinct_best(KINDS, ranked, 3) == [0, 2, 4]
    assert distinct_best(KINDS, ranked[:1] * 4, 3) == [0]
    assert distinct_best(KINDS, [], 3) == []


def test_a_value_stays_text_in_a_table():
    space = parse_space({"kind": ["a|<b>\n[c](d)", "e"]})
    table = params_table(space, [({"Trial": 0}, {"kind": "a|<b>\n[c](d)"})])
    assert table.splitlines()[2:] == ["| 0 | a&#124;&#60;b&#62; &#91;c&#93;(d) |"]
