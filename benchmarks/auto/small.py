"""`auto` against the estimator's defaults on tables so small that the folds are mostly noise.

Real fits, with the default folds and trials. Each seed draws other rows, in no order of time.
"""

import argparse
import math
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.auto.cases import SETTINGS, TEST_ROWS, describe, test_error
from benchmarks.auto.names import UNSEEN_TABLES
from benchmarks.auto.report import percent
from prefect_hpo.core.ledger import Ledger
from prefect_hpo.core.problem import Problem
from prefect_hpo.data.prepared import PreparedTable, check_table, split_table
from prefect_hpo.engine.plan import DEFAULT_TRIALS
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.schema import Study
from prefect_hpo.training.race_work import prepare_races

HARM = (0.02, 0.05, 0.1)


def sample(folder: Path, name: str, preset: str, rows: int, seed: int) -> PreparedTable:
    about = describe(folder, name)
    whole = pd.read_parquet(folder / about["file"])
    table = whole.sample(min(rows + TEST_ROWS, len(whole)), random_state=seed)
    data = {"source": table, "target": about["target"], "task": about["task"]}
    study = Study(name=name, data=data, model=preset, holdout=1 - rows / len(table), seed=seed)
    return split_table(check_table(study, table))


def search(table: PreparedTable, seed: int) -> Ledger:
    (model,) = table.models.models.values()
    work, guidance = prepare_races(table.metric, table.folds, table.models)
    starts, folds = (model.space.adapt(model.defaults),), table.folds.count
    problem = Problem(
        model.space, seed, DEFAULT_TRIALS, folds=folds, starts=starts, guidance=guidance
    )
    return Simulation(make_strategy("auto", problem), lambda j: work.run(j, None)[0]).run().ledger


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Parquet tables and their manifest.json")
    parser.add_argument("--tables", nargs="+", default=UNSEEN_TABLES)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Model | Searches | Error against the defaults | Better by 2% |", end="")
    print("".join(f" Worse by {harm:.0%} |" for harm in HARM), "Worst |\n|---|" + "--:|" * 7)
    for kind, setting in SETTINGS.items():
        gaps = []
        for name in given.tables:
            for seed in range(given.seeds):
                table = sample(given.folder, name, setting.preset, given.rows, seed)
                best = search(table, seed).ranked()[0].params
                gaps.append(math.log(test_error(table, best) / test_error(table, {})))
        changes = np.expm1(gaps)
        counts = [sum(changes < -HARM[0]), *(sum(changes > harm) for harm in HARM)]
        cells = [kind, len(gaps), percent(gaps), *counts, percent([max(gaps)])]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
