"""Reads a table from any source."""

from collections.abc import Collection

import pandas as pd

from prefect_hpo.study.sources import ReadOptions, SqlSource


def read_table(
    source: str | SqlSource | pd.DataFrame,
    options: ReadOptions | None = None,
    *,
    folder: str = ".",
    as_text: Collection[str] = (),
) -> pd.DataFrame:
    """The table, with text column names and a fresh index. Relative paths start at `folder`."""
    if isinstance(source, pd.DataFrame):
        return source.rename(columns=str).reset_index(drop=True)
    path = f"{folder}/{source}" if not str(source).startswith("/") else str(source)
    return pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path)
