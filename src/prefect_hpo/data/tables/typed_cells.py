"""JSON and workbooks, whose cells have types of their own but whose columns have none."""

import io
import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from prefect_hpo.core.errors import InputError, unknown
from prefect_hpo.data.tables.cleaning import clean_names
from prefect_hpo.data.tables.limits import check_workbook
from prefect_hpo.study.sources import ReadOptions


def json_records(text: str) -> pd.DataFrame:
    is_array = text.lstrip().startswith("[")
    records: dict[int, Any] = {}
    for line, piece in enumerate([text] if is_array else text.split("\n"), 1):
        try:
            if piece.strip():
                records[line] = json.loads(piece)
        except json.JSONDecodeError as error:
            raise InputError(
                f"line {line + error.lineno - 1} is not valid JSON ({error.msg}). "
                "JSON Lines has one whole object on each line."
            ) from None
    if is_array:
        records = dict(enumerate(records[1], 1))
    for line, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"record {line} is not a JSON object. Write each row as {{...}}.")
    stored = pd.DataFrame(list(records.values()), index=list(records), dtype=object)
    return stored.set_axis(clean_names(stored.columns), axis="columns")


def workbook_rows(data: bytes, sheet_name: str | None) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    if data.startswith(b"PK"):
        check_workbook(data)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet_name is None:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        elif sheet_name in book.sheet_names:
            shown = [sheet_name]
        else:
            raise unknown("data.read.sheet", sheet_name, book.sheet_names)
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in shown}
        filled = [name for name, sheet in sheets.items() if sheet.height]
        # A cover sheet with a few lines of notes is no rival to the table.
        tables = [name for name in filled if min(sheets[name].height, sheets[name].width) > 1]
        filled = tables or filled
        if len(filled) > 1:
            raise InputError(f"it has several sheets. Set data.read.sheet to one of {filled}.")
        rows: Sequence[Any] = sheets[filled[0]].to_python(skip_empty_area=False) if filled else []
    except CalamineError as error:
        raise InputError(
            f"it is not a readable Excel workbook ({error}). Unpack a zip archive first."
        ) from None
    return pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=object)


def value_types(stored: pd.DataFrame) -> dict[str, set[type]]:
    def type_of(value: object) -> type:
        return int if isinstance(value, float) and value.is_integer() else type(value)

    filled = {name: column[column != ""].dropna() for name, column in stored.items()}
    return {name: set(map(type_of, column)) for name, column in filled.items()}


def as_cells(stored: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Cells of any type as the text that a CSV would hold, so that one set of rules types both."""

    def spell(value: object) -> str:
        if isinstance(value, str):
            return value
        if value is None or value != value:
            return ""
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", options.decimal or ".")
        if isinstance(value, bool | list | dict):
            return json.dumps(value, ensure_ascii=False)
        return str(value)

    return stored.map(spell).astype("str")
