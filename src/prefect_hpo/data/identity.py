"""Row identities: 64-bit hashes that survive appends, reordering and corrected labels.

Stored models list the identities that they trained on, so this recipe is part of their format.
"""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_dtype_equal

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.portable.columns import describe, find_column, find_columns
from prefect_hpo.data.portable.quantities import as_floats, finite, read_dates
from prefect_hpo.data.portable.text import as_text
from prefect_hpo.data.portable.values import plain
from prefect_hpo.study.schema import DataSpec

Hashes = NDArray[np.uint64]
_GAP = np.uint64(0x9E3779B97F4A7C15)
_LARGEST_EXACT_WHOLE = 2**53
_CELLS_AT_ONCE = 50_000
_DECIMAL = r"-?[0-9]+\.[0-9]+(e-[0-9]+)?|-?[0-9]e-[0-9]+"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9:.+Z-]+)?"
_FLAGS = {"true": "1", "false": "0"}


def mix(values: Hashes) -> Hashes:
    """SplitMix64's finaliser, written out so that no library upgrade can change a hash."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def hash_rows(rows: pd.DataFrame) -> Hashes:
    hashes = np.zeros(len(rows), dtype=np.uint64)
    for place, codes in enumerate(_float_codes(rows)):
        codes = _canonical(rows.iloc[:, place]) if codes is None else codes
        hashes = mix(hashes + _GAP + codes)
    return hashes


def _float_codes(rows: pd.DataFrame) -> Iterator[Any]:
    """Each column's codes if it holds plain floats. A wide table has them made many at a time."""
    are_floats = [is_dtype_equal(dtype, np.float64) for dtype in rows.dtypes]
    step = max(_CELLS_AT_ONCE // max(len(rows), 1), 1)
    for start in range(0, len(are_floats), step):
        some = are_floats[start : start + step]
        numbers = rows.take(start + np.flatnonzero(some), axis=1).to_numpy(np.float64).T
        codes = iter(_number_codes(finite(numbers, {})))
        yield from (next(codes) if is_float else None for is_float in some)


def _canonical(column: pd.Series) -> Any:
    """Each value's code, the same whether a file stored it as 7, 7.0 or "7"."""
    entry = describe(column := plain(column))
    if entry["kind"] == "text":
        codes, texts = pd.factorize(as_text(column))
        return np.append(_text_codes(pd.Series(texts, name="text")), _GAP)[codes]
    if entry.get("dtype") == "int64" and not column.hasnans:
        return column.to_numpy(np.int64).view(np.uint64)
    if entry["kind"] == "date":
        times = read_dates(column, {"zone": "UTC"})
        return np.where(times.isna(), _GAP, times.to_numpy().view(np.uint64))
    return _number_codes(as_floats(column, entry))


def _number_codes(numbers: Any) -> Any:
    # Single precision hides the last digits, which a round trip through text may change.
    with np.errstate(over="ignore", invalid="ignore"):
        single = numbers.astype(np.float32)
        numbers = np.where(np.trunc(numbers) == numbers, numbers, single)
        whole = (np.trunc(numbers) == numbers) & (np.abs(numbers) <= _LARGEST_EXACT_WHOLE)
    integers = np.where(whole, numbers, 0).astype(np.int64).view(np.uint64)
    fractions = mix(single.view(np.uint32).astype(np.uint64))
    return np.where(np.isnan(numbers), _GAP, np.where(whole, integers, fractions))


def _text_codes(texts: pd.Series) -> Any:
    """Codes text as the number or date that it spells, so that one stray word renames no rows."""
    codes = np.array([*map(_text_code, texts)], dtype=np.uint64)
    if not texts.str.match("[-0-9]").any():
        return codes
    decimals = texts[texts.str.fullmatch(_DECIMAL)]
    codes[decimals.index] = _number_codes(decimals.astype("float64").to_numpy())
    dates = texts[texts.str.fullmatch(_DATE)]
    dates = pd.to_datetime(dates, format="ISO8601", errors="coerce", utc=True).dropna()
    codes[dates.index] = _canonical(dates)
    return codes


def _text_code(text: str) -> int:
    text = _FLAGS.get(text.lower(), text)
    if text.removeprefix("-").isdecimal() and len(text) < 20 and str(int(text)) == text:
        return int(text) % 2**64
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")


def identity_columns(
    table: pd.DataFrame, spec: DataSpec, features: Sequence[str], earlier: Sequence[str] = ()
) -> list[str]:
    """What names a row: `data.id`, else the `earlier` columns if all remain, else features."""
    if spec.id is not None:
        if table[find_column(spec.id, table.columns)].hasnans:
            raise InputError(f"The id column {spec.id!r} has gaps. Fill them, or remove data.id.")
        return [spec.id]
    if earlier and all(find_column(name, table.columns) is not None for name in earlier):
        return list(earlier)
    return sorted(features)


def identities(table: pd.DataFrame, names: Sequence[str]) -> Hashes:
    return hash_rows(table[find_columns(names, table.columns)])


def fingerprint(row_hashes: Hashes) -> str:
    """A digest of all the rows, whatever their order."""
    return blake2b(np.sort(row_hashes).tobytes(), digest_size=16).hexdigest()
