import zlib
from statistics import fmean

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.jobs import Asked, Result, Told
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import params_key
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.early_stopping.irace import Offspring, friedman, worse_than_best
from prefect_hpo.hpo_strategies.search import Limits
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space

CUBE = parse_space({name: {"low": 0.0, "high": 1.0} for name in "wxyz"})
TABLES = arrays(
    float,
    st.tuples(st.integers(2, 9), st.integers(3, 7)),
    elements=st.integers(0, 6),
    fill=st.nothing(),
)


def distance(params):
    return sum((value - 0.3) ** 2 for value in params.values())


def noisy(job):
    key = zlib.crc32(params_key(job.params).encode())
    losses = tuple(
        distance(job.params)
        + 10 * np.sin(fold)
        + np.random.default_rng([key, fold]).normal(0, 0.05)
        for fold in job.folds or range(5)
    )
    return Result(fmean(losses), losses, float(len(losses)))


def race(spec="irace", timeout=None, **fields):
    problem = Problem(CUBE, **{"folds": 5, **fields})
    return Simulation(make_strategy(spec, problem), noisy, Limits(timeout)).run()


def race_sizes(done):
    """How many trials each race starts, and the runs used before it."""
    races, newest, runs, starting = [], -1, 0, False
    for job in done.ledger.jobs.values():
        if job.trial > newest and not starting:
            races.append([0, runs])
        if starting := job.trial > newest:
            races[-1][0] += 1
            newest = job.trial
        runs += len(job.folds)
    return races


@given(TABLES)
def test_the_friedman_statistic_is_scipys(losses):
    assume(np.ptp(losses, axis=1).any())
    assert friedman(losses)[0] == pytest.approx(stats.friedmanchisquare(*losses.T)[0], abs=1e-9)


@given(TABLES)
def test_conovers_error_is_that_of_a_two_way_anova_on_ranks(losses):
    ranks, (rows, columns) = stats.rankdata(losses, axis=1), losses.shape
    residual = ((ranks - ranks.mean(axis=0)) ** 2).sum() / ((rows - 1) * (columns - 1))
    assert friedman(losses)[1] == pytest.approx(np.sqrt(2 * rows * residual), abs=1e-6)


def test_only_the_clearly_worse_are_dropped():
    losses = np.array([[1, 2, 3], [2, 1, 3]] * 3) + 100 * np.arange(6)[:, None]
    assert worse_than_best(losses, 0.95).tolist() == [False, False, True]
    assert not worse_than_best(losses, 0.999).any()
    assert not worse_than_best(np.ones((6, 3)), 0.95).any()


def test_equal_configurations_are_seldom_told_apart():
    tables = np.random.default_rng(0).random((300, 8, 5))
    assert 0.01 < np.mean([worse_than_best(table, 0.95).any() for table in tables]) < 0.08


def test_two_configurations_need_six_wins_by_wilcoxons_test():
    # The two-sided p-value of n wins in n is 2 / 2**n.
    losses = np.column_stack([np.arange(1.0, 7), np.zeros(6)])
    assert worse_than_best(losses, 0.95).tolist() == [True, False]
    assert not worse_than_best(losses[:5], 0.95).any()
    assert not worse_than_best(np.ones((6, 2)), 0.95).any()


def test_a_thousand_runs_in_four_dimensions_begin_with_41_configurations_and_250_runs():
    done = race({"name": "irace", "runs": 1000})
    races = race_sizes(done)
    assert races[0] == [41, 0]
    assert 41 * 5 <= races[1][1] <= 250 + 4 * 5
    assert len(races) >= 4
    assert 900 < done.now <= 1000


def test_too_few_runs_are_refused():
    with pytest.raises(InputError, match="needs 10 runs"):
        race({"name": "irace", "runs": 9}, folds=10)


def test_no_trial_is_dropped_before_the_first_test():
    for first_test in (3, 5):
        done = race({"name": "irace", "first_test": first_test}, trials=40)
        assert min(len(trial.full_losses) for trial in done.ledger.trials.values()) == first_test


def test_an_elite_is_not_dropped_on_less_evidence_than_it_has():
    done = race({"name": "irace", "runs": 1500})
    folds, dropped = {}, set()
    for event in done.events:
        if isinstance(event, Asked):
            folds.setdefault(event.job.trial, set()).update(event.job.folds)
        elif isinstance(event, Told):
            dropped.update(event.dropped)
            alive = [each for trial, each in folds.items() if trial not in dropped]
            for trial in event.dropped:
                assert all(folds[trial] <= each for each in alive)
    assert max(len(each) for each in folds.values()) > 8


@pytest.mark.parametrize("folds", [1, 5, 12])
@pytest.mark.parametrize("trials", [1, 3, 9, 50])
def test_the_trial_budget_is_spent_and_the_elites_are_complete(trials, folds):
    done = race(trials=trials, folds=folds, workers=3)
    assert len(done.ledger.trials) == trials
    elites = {racer.trial for racer in done.search.strategy.elites}
    assert {trial.number for trial in done.ledger.ranked()} == elites != set()


def test_it_beats_random_search_at_equal_runs():
    ours, blind = (
        np.median([distance(race(s, 800, seed=n).ledger.ranked()[0].params) for n in range(5)])
        for s in ("irace", "random")
    )
    assert ours < blind / 2


def test_a_child_cannot_win_before_it_has_the_folds_of_the_first_elites():
    for timeout in range(300, 800, 70):
        ranked = race(timeout=timeout, folds=1).ledger.ranked()
        assert all(set(range(5)) <= set(trial.full_losses) for trial in ranked)


def test_parents_are_chosen_by_rank_and_the_spread_shrinks():
    offspring, rng = Offspring(CUBE), np.random.default_rng(0)
    for _ in range(4):
        offspring.narrow(children=81, progress=0.5)
    elites = [dict.fromkeys("wxyz", centre) for centre in (0.2, 0.5, 0.8)]
    drawn = np.array([offspring.draw(elites, rng, 1)["x"] for _ in range(1200)])
    shares = [np.mean(abs(drawn - centre) < 0.1) for centre in (0.2, 0.5, 0.8)]
    assert shares == pytest.approx([3 / 6, 2 / 6, 1 / 6], abs=0.04)
    assert drawn[drawn < 0.3].std() == pytest.approx(0.5 / 3**4, rel=0.1)


def test_choices_are_inherited_more_often_as_races_pass():
    offspring, rng = Offspring(parse_space({"kind": list("abcd")})), np.random.default_rng(0)
    shares = []
    for progress in (0, 0.5, 1):
        offspring.narrow(10, progress)
        shares.append(
            np.mean([offspring.draw([{"kind": "b"}], rng, 1)["kind"] == "b" for _ in range(600)])
        )
    assert shares == pytest.approx([0.25, 0.625, 0.85], abs=0.05)
