import pytest

from prefect_hpo import minimize
from prefect_hpo.hpo_strategies.catalog import catalog
from prefect_hpo.hpo_strategies.contract import CHECKS, repeats_with_its_seed

PLUGIN = """
import numpy as np
from prefect_hpo.hpo_strategies.sampler import Sampler

class NearBest(Sampler):
    def suggest(self, history, rng):
        evidence = history.evidence(rng)
        if len(evidence) < 3:
            return self.space.sample(rng)
        best = evidence.points[evidence.losses.argmin()]
        return self.space.from_unit(best + rng.normal(0, 0.1, len(best)))

class Unseeded(Sampler):
    def suggest(self, history, rng):
        return self.space.sample(np.random.default_rng())
"""


@pytest.fixture(autouse=True)
def installed_plugin(tmp_path, monkeypatch):
    (tmp_path / "own_strategies.py").write_text(PLUGIN)
    (metadata := tmp_path / "own_strategies-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: own-strategies\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[prefect_hpo.strategies]\n"
        "near_best = own_strategies:NearBest\nunseeded = own_strategies:Unseeded\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    catalog.cache_clear()
    yield
    catalog.cache_clear()


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("spec", ["near_best", {"name": "asha", "sampler": "near_best"}])
def test_an_installed_sampler_passes_the_contract_alone_and_under_a_scheduler(spec, check):
    check(spec)


def test_the_contract_catches_a_strategy_that_breaks_it():
    with pytest.raises(AssertionError, match="same seed"):
        repeats_with_its_seed("unseeded")


def test_an_installed_strategy_runs_as_a_flow(name):
    space = {"x": {"low": -5.0, "high": 5.0}}
    result = minimize(
        lambda p: p["x"] ** 2, space, name=name, strategy="near_best", trials=25, workers=1
    )
    assert result.best_value < 0.1
