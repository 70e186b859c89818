"""Tables and commands that many tests use."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

BIN = Path(sys.executable).parent


def churn_table(rows=400, seed=0):
    """Numbers, categories, dates and gaps, with a Yes/No target that they predict well."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(18, 80, rows),
            "spend": rng.gamma(2, 50, rows).round(2),
            "plan": rng.choice(["basic", "plus", "007"], rows),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
        }
    )
    odds = (table.age - 50) / 6 + 2.5 * (table.plan == "007") - 1 + rng.logistic(size=rows)
    table["churn"] = np.where(odds > 0, "Yes", "No")
    table.loc[rng.random(rows) < 0.05, "spend"] = np.nan
    return table


def run_command(*arguments, cwd=None, env=None):
    """The installed command, in a process of its own."""
    return subprocess.run(
        [BIN / "prefect-hpo", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=600,
    )


def trial_runs(client, result):
    """A search's child runs, in trial order."""
    from prefect_hpo.tracking.store import all_runs

    experiment = client.get_experiment_by_name(result.name).experiment_id
    runs = all_runs(client, experiment, f"tags.`mlflow.parentRunId` = '{result.run_id}'")
    return sorted(runs, key=lambda run: int(run.data.tags["hpo.trial"]))


def trial_params(run):
    return json.loads(run.data.tags["hpo.params"])


def plan_for(table, **options):
    """A checked study with its folds and work, short of any server or worker."""
    from benchmarks.planning import plan_of
    from prefect_hpo.study.loading import load_study

    defaults = {"name": "planned", "target": "target", "strategy": "random"}
    return plan_of(load_study(table, **{**defaults, **options}))


def simulate(plan):
    """The ledger of a plan's search, with its fits run in this process."""
    from prefect_hpo.core.jobs import Result
    from prefect_hpo.hpo_strategies.simulation import Simulation
    from prefect_hpo.workers.worker import describe_error

    def fit(job):
        try:
            return plan.work.run(job, None)[0]
        except Exception as error:
            return Result(error=describe_error(error))

    return Simulation(plan.new_strategy(), fit).run().ledger
