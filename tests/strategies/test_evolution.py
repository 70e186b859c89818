"""The four evolutionary samplers."""

from itertools import permutations
from statistics import median

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Precedent, Problem, Resource
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.contract import MIXED
from prefect_hpo.hpo_strategies.evolution.operators import rand_1_bin
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space

SAMPLERS = ["genetic", "differential_evolution", "cma_es", "lineage"]


def cube(width):
    return parse_space({f"x{n}": {"low": 0.0, "high": 1.0} for n in range(width)})


def bowl(point):
    return float(((point - 0.8) ** 2).sum())


def search(spec, function, space, trials, seed=0, **more):
    """`function` takes a unit vector and gives a loss or a whole result."""

    def objective(job):
        value = function(space.to_unit(job.params))
        if isinstance(value, Result):
            return value
        return Result(value + 1 / job.budget - 1, seconds=job.budget * (1 + job.trial % 3))

    problem = Problem(space, seed, trials, **more)
    return Simulation(make_strategy(spec, problem), objective).run().ledger


def points(ledger):
    return np.array([ledger.problem.space.to_unit(t.params) for t in ledger.trials.values()])


def best(spec, function, space, trials, **more):
    """The median over three seeds of the function's value at the winner."""
    ledgers = [search(spec, function, space, trials, seed, **more) for seed in range(3)]
    return median(function(space.to_unit(each.ranked()[0].params)) for each in ledgers)


@pytest.mark.parametrize("name", SAMPLERS)
def test_beats_random_search_with_parallel_workers(name):
    found, chance = (best(each, bowl, cube(5), 150, workers=4) for each in (name, "random"))
    assert found < chance / 3


@pytest.mark.parametrize("name", SAMPLERS)
def test_improves_a_halving_scheduler(name):
    found, chance = (
        best(
            {"name": "asha", "sampler": s}, bowl, cube(5), 150, workers=4, resource=Resource(high=9)
        )
        for s in (name, "random")
    )
    assert found < chance / 2


@pytest.mark.parametrize("name", SAMPLERS)
def test_finds_the_best_branch_of_a_mixed_space(name):
    target = MIXED.to_unit({"rate": 0.01, "depth": 3, "share": 0.5, "kind": "b", "degree": 3})
    assert best(name, lambda point: float(abs(point - target).sum()), MIXED, 200) < 0.03


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("how", ["fails", "breaks a constraint"])
def test_leaves_a_forbidden_region(name, how):
    def function(point):
        if how == "fails" and point[0] > 0.4:
            return Result(error="planted failure")
        return Result(
            float(((point - (0.2 if how == "fails" else 0.8)) ** 2).sum()),
            measures={"size": point[0]},
        )

    late = points(search(name, function, cube(2), 100, constraints={"size": 0.4}))[50:]
    assert np.median(late[:, 0]) < 0.45
    assert np.mean(late[:, 0] > 0.6) < 0.2


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_further_objective_draws_the_search_along_the_front(name):
    def function(point):
        return Result(bowl(point), measures={"size": bowl(1 - point)})

    def smallest_size(seed, objectives):
        ledger = search(name, function, cube(4), 150, seed, objectives=objectives)
        return np.quantile([bowl(1 - point) for point in points(ledger)[75:]], 0.25)

    with_size, without = (median(smallest_size(s, o) for s in range(3)) for o in (("size",), ()))
    assert with_size < 0.75 * without


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("source", ["starts", "precedents"])
def test_builds_on_what_is_known(name, source):
    space, rng = cube(6), np.random.default_rng(0)
    near = [space.from_unit(rng.normal(0.8, 0.1, 6)) for _ in range(4)]
    others = [space.sample(rng) for _ in range(30)]
    known = {
        "starts": tuple(near),
        "precedents": tuple(Precedent(p, 9 + bowl(space.to_unit(p)), "old") for p in near + others),
    }
    cold, warm = (
        median(map(bowl, points(search(name, bowl, space, 36, **more))[20:]))
        for more in ({}, {source: known[source]})
    )
    assert warm < cold / 2


@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(0, 5), st.floats(0.1, 2))
def test_rand_1_bin_stays_in_the_cube_and_crosses_at_least_once(seed, width, count, mutation):
    rng = np.random.default_rng(seed)
    target = rng.random(width)
    child = rand_1_bin(target, rng.random((count, width)), rng, mutation, crossover=0)
    assert ((child >= 0) & (child <= 1)).all()
    assert (child != target).sum() == 1


def test_differential_evolution_adds_a_difference_of_the_seat_holders():
    space = cube(3)
    starts = tuple(map(space.from_unit, np.random.default_rng(0).uniform(0.4, 0.6, (4, 3))))
    spec = {"name": "differential_evolution", "population": 4, "mutation": 0.5, "crossover": 1}
    tried = points(search(spec, bowl, space, 14, starts=starts))
    members = list(tried[:4])
    for number, child in enumerate(tried[4:], 4):
        seat = number % 4
        others = members[:seat] + members[seat + 1 :]
        assert any(np.allclose(child, a + 0.5 * (b - c)) for a, b, c in permutations(others))
        members[seat] = min(members[seat], child, key=bowl)


def test_genetic_crossover_alone_assembles_choices_that_no_founder_had():
    space = parse_space({f"bit{n}": [0, 1] for n in range(16)})

    def zeros(point):
        return float((point < 0.5).sum())

    crossing, cloning = (
        best(
            {"name": "genetic", "population": 20, "mutation": 0, "crossover": c}, zeros, space, 150
        )
        for c in (1, 0)
    )
    assert crossing <= 1 < cloning


def test_genetic_mutation_alone_climbs():
    assert best({"name": "genetic", "crossover": 0}, bowl, cube(4), 150) < 0.01


def test_cma_es_learns_the_direction_of_a_narrow_valley():
    def valley(point):
        return float((point[0] + point[1] - 1.4) ** 2 + 1e3 * (point[0] - point[1]) ** 2)

    tried = points(search("cma_es", valley, cube(2), 200))
    assert np.corrcoef(tried[150:].T)[0, 1] > 0.95
    assert min(map(valley, tried)) < 1e-4


def test_cma_es_starts_again_once_it_has_converged():
    distances = np.sqrt([bowl(point) for point in points(search("cma_es", bowl, cube(2), 500))])
    converged = np.flatnonzero(distances < 1e-4)[0]
    left = converged + np.flatnonzero(distances[converged:] > 0.05)[0]
    assert distances[left:].min() < 1e-3
