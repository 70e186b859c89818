"""Whether a scheduled run would find anything that the last search did not."""

import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from prefect_hpo.core.tags import Tag
from prefect_hpo.data.known_rows import count_changed
from prefect_hpo.engine.fingerprint import is_same_study
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.kinds.table_plan import TablePlan
from prefect_hpo.registry.versions import Registry
from prefect_hpo.tracking.store import read_artifact

LEAST_CHANGE = 0.02
ROWS_ARTIFACT = "row_hashes.npy"


def remember_rows(client: MlflowClient, run_id: str, row_hashes: Any) -> None:
    """Log a hash of each row with the search, for the next run to compare its own with."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, ROWS_ARTIFACT)
        np.save(path, row_hashes)
        client.log_artifact(run_id, str(path))


def too_little_change(plan: TablePlan, inputs: Inputs) -> str | None:
    """The reason to skip, if the study is as it was and nearly all its rows are too."""
    client, last = inputs.client(), next(iter(inputs.history), None)
    if last is None or not is_same_study(last.header, plan.fingerprint):
        return None
    if plan.registers and Registry(client, plan.study.name).model() is None:
        return None  # Someone deleted what the last search made.
    try:
        then = np.load(io.BytesIO(read_artifact(client, last.run.info.run_id, ROWS_ARTIFACT)))
    except (MlflowException, OSError):
        return None
    changed, rows = count_changed(plan.table.row_hashes, then), len(plan.table.rows)
    review, was_suspect = plan.review, Tag.SUSPECT in last.run.data.tags
    is_urgent = was_suspect or review.findings or review.news.corrected or review.shows_drift
    if changed >= (1 if is_urgent else LEAST_CHANGE * rows) or (
        was_suspect and not review.findings
    ):
        return None
    return (
        f"The study is unchanged, and {changed:,} of {rows:,} rows are new, changed or gone since "
        f"the last search, which is under {LEAST_CHANGE:.0%}."
    )
