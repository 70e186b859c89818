"""Writes tables for people to open."""

from pathlib import Path
from typing import TextIO

import pandas as pd

# A lone sign and a signed number are not formulas.
_FORMULA = r"^(?=[=@\t\r]|[+-](?![\d.]*$))"


def write_csv(table: pd.DataFrame, destination: Path | TextIO) -> None:
    """Writes CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    guarded = table.replace(_FORMULA, "'", regex=True)
    names = pd.Series(table.columns, dtype=object).replace(_FORMULA, "'", regex=True)
    guarded.to_csv(destination, index=False, header=list(names), lineterminator="\n")
