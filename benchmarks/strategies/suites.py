"""Which problems each strategy is meant for, and which peers it is held against."""

from functools import cache
from pathlib import Path

from benchmarks.strategies import problems, yahpo
from benchmarks.strategies.problems import Benchmark
from prefect_hpo.hpo_strategies.catalog import find

TASKS = ["lcbench-7593", "lcbench-167168", "lcbench-189906", "xgboost-12", "xgboost-16"]
SUITES = {
    "smooth": list(problems.FUNCTIONS),
    "surrogate": [TASKS[0], TASKS[-1]],
    "epochs": [f"{task}-timed" for task in TASKS[:3]],
    "rows": [f"{task}-timed" for task in TASKS[3:]],
    "racing": ["hartmann3-racing", "hartmann6-racing"],
    "schedule": ["schedule"],
    "switches": ["switches"],
}
SUITES_BY_NEEDS = {
    "fits": ["smooth", "surrogate"],
    "budgets": ["epochs", "rows"],
    "folds": ["racing"],
    "races": ["smooth", "surrogate", "epochs", "rows"],
    "checkpoints": ["schedule"],
}
COUNTERPARTS = {
    "auto": ["optuna_tpe", "optuna_gp", "optuna_tpe_hyperband"],
    "tpe": ["optuna_tpe"],
    "gp": ["optuna_gp", "optuna_tpe"],
    "forest": ["smac_forest", "optuna_tpe"],
    "ensemble": ["optuna_gp", "optuna_tpe"],
    "rbf": ["optuna_tpe"],
    "genetic": ["optuna_nsga2"],
    "differential_evolution": ["scipy_de"],
    "cma_es": ["optuna_cma"],
    "pbt": ["syne_pbt"],
    "successive_halving": ["optuna_halving"],
    "asha": ["syne_asha", "optuna_halving", "optuna_tpe_hyperband"],
    "hyperband": ["optuna_hyperband"],
    "bohb": ["syne_bohb", "optuna_tpe_hyperband"],
    "dehb": ["dehb_package"],
    "irace": ["optuna_wilcoxon"],
}


def suites_for(strategy: str) -> list[str]:
    usual = SUITES_BY_NEEDS[getattr(find(strategy).load(), "needs", "fits")]
    return [*usual, "switches"] if strategy == "harmonica" else usual


def expand(names: list[str]) -> list[str]:
    """Problem names, with each suite replaced by its problems."""
    return [problem for name in names for problem in SUITES.get(name, [name])]


@cache
def load(name: str, folder: Path | None) -> Benchmark:
    first, *rest = name.split("-")
    if first in problems.FUNCTIONS:
        return problems.racing(first) if rest == ["racing"] else problems.smooth(first)
    if name in ("schedule", "switches"):
        return getattr(problems, name)()
    if first not in yahpo.SCENARIOS or not rest:
        raise SystemExit(f"Unknown problem {name!r}. Choose from: {SUITES}")
    if folder is None:
        raise SystemExit(f"{name} needs --yahpo FOLDER.")
    return yahpo.surrogate(folder, first, rest[0], timed=rest[1:] == ["timed"])
