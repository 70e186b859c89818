import math

import numpy as np
import pytest

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.report.contents import Report
from prefect_hpo.report.leaderboard import Leaderboard
from prefect_hpo.study.space_spec import parse_space
from prefect_hpo.tracking.journal import Header

NETWORK = {
    "rate": {"low": 1e-4, "high": 1.0, "log": True},
    "dropout": {"low": 0.0, "high": 0.8},
    "width": {"low": 8, "high": 512, "log": True},
    "activation": ["relu", "tanh", "gelu"],
}


def network(job):
    """`rate` matters most, `dropout` less and `width` little. Training and folds add their part."""
    params, folds = job.params, job.folds or (0,)
    rng = np.random.default_rng(job.number)
    level = 0.2 + 0.1 * (math.log10(params["rate"]) + 2) ** 2 + 0.5 * (params["dropout"] - 0.3) ** 2
    level += 0.02 * (params["activation"] == "tanh") + 0.3 / params["width"] + 0.5 / job.budget**0.7
    losses = tuple(level + 0.05 * math.sin(fold) + rng.normal(0, 0.015) for fold in folds)
    seconds = job.budget * len(folds) * rng.uniform(0.5, 1.5)
    return Result(float(np.mean(losses)), losses, seconds, measures={"size": params["width"] ** 2})


def simulated_report(strategy, trials, space=NETWORK, objective=network, seed=0, **settings):
    problem = Problem(parse_space(space), seed, trials, **settings)
    search = Simulation(make_strategy(strategy, problem), objective).run().search
    header = Header(
        search_id="0",
        name="simulated",
        kind="function",
        started=1.8e9,
        strategy={"name": strategy},
        metric="value",
        sign=1,
        **{name: value for name, value in vars(problem).items() if name in Header.model_fields},
    )
    board = Leaderboard(header, search.ledger)
    return Report(board, "A simulated search", findings=search.strategy.findings())


@pytest.fixture(scope="session")
def simulate():
    """Gives the report of a search that ran on a simulated clock."""
    return simulated_report
