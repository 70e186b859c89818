"""Whether enough has changed since a study's last finished search to be worth another."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from prefect_hpo.engine.fingerprint import is_same_study
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.kinds.table_plan import TablePlan
from prefect_hpo.registry.versions import Registry

LEAST_CHANGE = 0.02
ROWS_ARTIFACT = "row_hashes.npy"


def remember_rows(client: MlflowClient, run_id: str, row_hashes: Any) -> None:
    """Log a hash of each row with the search, for the next run to compare its own with."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, ROWS_ARTIFACT)
        np.save(path, row_hashes)
        client.log_artifact(run_id, str(path))


def count_changed(now: Any, then: Any) -> int:
    """Rows added or rows removed, whichever is more. A changed row is one of each."""
    surplus = pd.Series(now).value_counts().sub(pd.Series(then).value_counts(), fill_value=0)
    return int(max(surplus[surplus > 0].sum(), -surplus[surplus < 0].sum()))


def too_little_change(plan: TablePlan, inputs: Inputs) -> str | None:
    """The reason to skip, if the study is as it was and nearly all its rows are too."""
    client, last = inputs.client(), next(iter(inputs.history), None)
    if last is None or not is_same_study(last.header, plan.fingerprint):
        return None
    if plan.registers and Registry(client, plan.study.name).model() is None:
        return None  # Someone deleted what the last search made.
    with tempfile.TemporaryDirectory() as folder:
        try:
            then = np.load(client.download_artifacts(last.run.info.run_id, ROWS_ARTIFACT, folder))
        except (MlflowException, OSError):
            return None
    changed, rows = count_changed(plan.table.row_hashes, then), len(plan.table.rows)
    if changed >= LEAST_CHANGE * rows:
        return None
    return (
        f"The study is unchanged, and {changed:,} of {rows:,} rows are new, changed or gone since "
        f"the last search, which is under {LEAST_CHANGE:.0%}."
    )
