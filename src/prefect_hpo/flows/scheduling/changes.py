"""Whether enough has changed since a study's last finished search to be worth another."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from prefect_hpo.tracking.history import PastSearch

LEAST_CHANGE = 0.02
ROWS_ARTIFACT = "row_hashes.npy"


def remember_rows(client: MlflowClient, run_id: str, row_hashes: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, ROWS_ARTIFACT), row_hashes)
        client.log_artifact(run_id, str(path))


def count_changed(now: Any, then: Any) -> int:
    """Rows added or rows removed, whichever is more. A changed row is one of each."""
    surplus = pd.Series(now).value_counts().sub(pd.Series(then).value_counts(), fill_value=0)
    return int(max(surplus[surplus > 0].sum(), -surplus[surplus < 0].sum()))


def reason_to_skip(
    client: MlflowClient, last: PastSearch, digest: str, row_hashes: Any
) -> str | None:
    if last.header.study_digest != digest:
        return None
    with tempfile.TemporaryDirectory() as folder:
        try:
            then = np.load(client.download_artifacts(last.run.info.run_id, ROWS_ARTIFACT, folder))
        except (MlflowException, OSError):
            return None
    changed, rows = count_changed(row_hashes, then), len(row_hashes)
    if changed >= LEAST_CHANGE * rows:
        return None
    return (
        f"The study is unchanged, and {changed:,} of {rows:,} rows are new, changed or gone since "
        f"the last search, which is under {LEAST_CHANGE:.0%}."
    )
