"""Makes one table of several files, or of several batches of rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.tables.cleaning import name_key, tidy
from prefect_hpo.data.tables.formats import Sheet

KINDS = {**dict.fromkeys("iuf", "numbers"), "b": "booleans", "M": "dates"}

Named = tuple[str, Sheet]
"""A sheet, after the name of its file."""


def join(sheets: Sequence[Named]) -> tuple[Sheet, Callable[[int], str]]:
    """The sheets as one with a fresh index, and what names the file and line of its rows."""
    names, first = [name for name, _ in sheets], sheets[0][1]
    aligned = [align(each, sheets[0]) for each in sheets]
    parts = [sheet.cells for sheet in aligned]
    if first.format == "Parquet":
        _refuse_mixed_types(dict(zip(names, parts, strict=True)))
    stored: dict[str, set[type]] = {}
    for sheet in aligned:
        for column, types in sheet.stored.items():
            stored.setdefault(column, set()).update(types)

    def locate(row: int) -> str:
        ends = np.cumsum([len(part) for part in parts])
        at = int(np.searchsorted(ends, row, side="right"))
        unit = "row" if first.format == "Parquet" else "line"
        return f"{names[at]}, {unit} {parts[at].index[row - ends[at]]}"

    cells = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
    return Sheet(cells, first.format, first.separator, stored), locate


def align(named: Named, model: Named) -> Sheet:
    """The sheet under the column names of `model`, which it must otherwise resemble."""
    (name, sheet), (first_name, first) = named, model
    if (sheet.format, sheet.separator) != (first.format, first.separator):
        raise InputError(
            f"{name} has another format or separator than {first_name}. "
            "Save them alike, or narrow the pattern in data.source."
        )
    if sheet.cells.columns.equals(first.cells.columns):
        return sheet
    known = {name_key(column): column for column in first.cells}
    names = [own if own in first.cells else known.get(name_key(own), own) for own in sheet.cells]
    if sorted(names) != sorted(first.cells.columns):
        odd = sorted(set(names) ^ set(first.cells.columns))
        raise InputError(
            f"{name} and {first_name} have different columns: {odd} are in only one. "
            "Make them match, or narrow the pattern in data.source."
        )
    return replace(
        sheet,
        cells=sheet.cells.set_axis(names, axis="columns"),
        stored=dict(zip(names, sheet.stored.values(), strict=False)),
        arrow=None if sheet.arrow is None else sheet.arrow.rename_columns(names),
    )


def _refuse_mixed_types(parts: dict[str, pd.DataFrame]) -> None:
    seen: dict[str, tuple[str, str]] = {}
    for name, part in parts.items() if len(parts) > 1 else ():
        for column, values in tidy(part).dropna(axis="columns", how="all").items():
            kind = KINDS.get(values.dtype.kind, "text")
            first_name, first_kind = seen.setdefault(column, (name, kind))
            if kind != first_kind:
                raise InputError(
                    f"Column {column!r} holds {first_kind} in {first_name} but {kind} in {name}. "
                    "Store it with one type."
                )
