"""Learns the priors that `auto` ships with, from the tuning tables alone.

Candidates begin as a Sobol sample of a preset's space, and grow by steps from the most useful ones.
Each is fitted on every tuning table at two sizes.
"""

import argparse
import json
import warnings
from importlib.resources import files
from pathlib import Path

import numpy as np

from benchmarks.auto.names import STORE
from benchmarks.auto.prior_tasks import PriorTask, tasks_of
from prefect_hpo.core.space import Space
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding
from prefect_hpo.hpo_strategies.plain import sobol_point
from prefect_hpo.study.presets import PRESETS
from prefect_hpo.study.space_spec import parse_space

# The Sobol points, the steps of each round, and last the steps from the tasks' own winners.
CANDIDATES = {
    "hist_gradient_boosting": (12, 12, 12, 12, 14),
    "random_forest": (8, 8, 12),
    "svm": (12, 10, 8, 24),
    "mlp": (12, 10, 8, 14),
    "xgboost": (12, 12, 10, 12),
    "extra_trees": (8, 4, 10),
}
COUNTS = ("max_iter", "n_estimators")
# As a multiple of one over a table's width, in which form it carries over between tables.
GAMMA = {"low": 0.02, "high": 8.0, "log": True}
LEAST_REGRET_SCALE = 0.005
PARENTS = 5
STEP = 0.2
STRETCH = 1.25


def space_of(name: str) -> Space:
    """The parameters of the classifier and the regressor together."""
    preset = PRESETS[name]
    spec = preset.space | (preset.regressor_space or {})
    return parse_space({n: GAMMA if n == "gamma" else spec[n] for n in spec if n not in COUNTS})


def rounded(params: dict) -> dict:
    return {n: float(f"{v:.2g}") if isinstance(v, float) else v for n, v in params.items()}


def measure(tasks: list[PriorTask], candidates: list[dict]) -> tuple[np.ndarray, np.ndarray]:
    """How near each candidate comes to each task's best, from 0 to 1, and its relative cost."""
    errors, costs = np.array([[each.assess(c) for each in tasks] for c in candidates]).T
    regrets = errors - errors.min(axis=1, keepdims=True)
    scales = np.quantile(regrets, 0.3, axis=1, keepdims=True).clip(LEAST_REGRET_SCALE)
    return np.exp(-regrets / scales), np.exp(costs - np.median(costs, axis=1, keepdims=True))


def in_order(merits: np.ndarray, costs: np.ndarray, count: int) -> list[int]:
    """Each next candidate adds the most merit for its cost to the best of those before it."""
    best, picked = np.zeros((len(merits), 1)), []
    for _ in range(count):
        gains = (merits - best).clip(0).mean(axis=0)
        picked.append(int((gains / costs.mean(axis=0) ** 0.5).argmax()))
        best = np.maximum(best, merits[:, picked[-1:]])
    return picked


def grow_candidates(name: str, tasks: list[PriorTask]) -> list[dict]:
    space, rng = space_of(name), np.random.default_rng(0)
    first, *rounds, last = CANDIDATES[name]
    points = [sobol_point(len(space.free), index, 0) for index in range(first)]
    found = [{}, *(rounded(space.from_unit(point)) for point in points)]
    encoding, defaults = Encoding(space), tasks[0].model.defaults | {"gamma": 1.0}

    def step_from(parents: list[int], count: int) -> np.ndarray:
        origins = encoding.points(space.adapt(defaults | found[n]) for n in parents)
        return encoding.perturb(origins[np.arange(count) % len(parents)], STEP, 0.7, rng)

    for count in rounds:
        moved = step_from(in_order(*measure(tasks, found), PARENTS), count)
        found += [rounded(space.from_unit(point)) for point in moved]
    winners = list(dict.fromkeys(measure(tasks, found)[0].argmax(axis=1)))
    # Stretched, so that some land on the ends of ranges, where the best values often are.
    moved = 0.5 + STRETCH * (step_from(winners, last) - 0.5)
    found += [rounded(space.from_unit(point)) for point in moved]
    # The defaults are another configuration on each table, so they are left out.
    return list({json.dumps(each): each for each in found[1:]}.values())


def as_prior(tasks: list[PriorTask], candidates: list[dict]) -> dict:
    """Losses are in a table's own scale, and the worst are drawn in so that they hide nothing."""
    errors, costs = np.array([[each.assess(c) for each in tasks] for c in candidates]).T
    regrets = errors - errors.min(axis=1, keepdims=True)
    scales = np.median(regrets, axis=1, keepdims=True).clip(LEAST_REGRET_SCALE)
    return {
        "configurations": candidates,
        "log_costs": (costs.mean(axis=0) - costs.mean()).round(2).tolist(),
        "losses": np.log1p(regrets / scales).round(2).tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Parquet tables and their manifest.json")
    parser.add_argument("--presets", nargs="+", default=list(CANDIDATES))
    parser.add_argument("--store", type=Path, default=STORE)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in given.presets:
        tasks = tasks_of(given.folder, given.store, name)
        prior = as_prior(tasks, grow_candidates(name, tasks))
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in prior.items())
        path = Path(str(files("prefect_hpo.training") / "priors" / f"{name}.json"))
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(path, flush=True)


if __name__ == "__main__":
    main()
