"""Dates that a spreadsheet has exported as its count of days, such as 45293."""

from collections.abc import Collection

import pandas as pd

from prefect_hpo.data.portable.quantities import SERIALS, read_dates


def serial_columns(table: pd.DataFrame) -> list[str]:
    """The columns whose numbers could all be such dates."""
    numbers = table.select_dtypes(["int64", "float64"])
    are_serials = (numbers.min() >= SERIALS[0]) & (numbers.max() <= SERIALS[1])
    return list(numbers.columns[are_serials.fillna(False).astype(bool)])


def with_serials_as_dates(table: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    return table.assign(**{name: read_dates(table[name], {}) for name in names}) if names else table
