"""Plans, from some training rows, how a model's estimator gets its columns."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.data.portable.columns import Schema
from prefect_hpo.data.portable.encoding import Output, date_parts
from prefect_hpo.data.portable.values import clean
from prefect_hpo.study.estimators import library_of, most_own_categories
from prefect_hpo.study.models import Model

MOST_NATIVE_CATEGORIES = 250
MOST_ONE_HOT_CATEGORIES = 50
_REFUSED_BY_BOOSTERS = re.compile(r'[\[\]<>{}",:]')


def plan_encoder(
    features: pd.DataFrame, schema: Schema, model: Model
) -> tuple[Schema, list[Output]]:
    """The encoder, and a schema that holds no category but those that it uses."""
    schema, groups = dict(schema), []
    most_own = most_own_categories(model.estimator) if model.preset is None else 0
    for name, column in features.items():
        entry = schema[name]
        if entry["kind"] != "text":
            parts = date_parts(column.to_numpy()) if entry["kind"] == "date" else {None: column}
            groups.append([o for p, v in parts.items() for o in _numbers(name, p, v, model)])
        elif 0 < len(getattr(entry["type"], "categories", ())) <= most_own:
            groups.append([Output(name, name, "own")])
        else:
            schema[name], outputs = _categories(name, column, entry, model)
            groups.append(outputs)
    if model.keeps_places:
        # Settings that count columns then mean the user's. Further columns follow at the end.
        firsts = [(g or [Output(n, n, "constant")])[0] for n, g in zip(schema, groups, strict=True)]
        return schema, _named([*firsts, *(each for group in groups for each in group[1:])], model)
    ranks = {"code": 0, "category": 0, "number": 1, "gap": 2}
    return schema, sorted((o for group in groups for o in group), key=lambda o: ranks[o.holds])


def _numbers(name: str, part: str | None, column: Any, model: Model) -> list[Output]:
    values, label = np.asarray(column), f"{name} ({part})" if part else name
    gaps = np.isnan(values)
    if gaps.all():
        return []  # It teaches nothing, and some estimators refuse it.
    if model.encoding not in ("filled", "scaled"):
        return [Output(label, name, "number", part)]
    median = float(np.median(values[~gaps]))
    outputs = [(Output(label, name, "number", part, median), np.where(gaps, median, values))]
    if gaps.any():
        outputs.append((Output(f"missingindicator_{label}", name, "gap", part), gaps))
    return [_scaled(*each) if model.encoding == "scaled" else each[0] for each in outputs]


def _scaled(output: Output, values: Any) -> Output:
    spread = float(values.std()) if values.min() != values.max() else 1.0
    return output._replace(centre=float(values.mean()), spread=spread or 1.0)


def _categories(
    name: str, column: pd.Series, entry: dict[str, Any], model: Model
) -> tuple[dict[str, Any], list[Output]]:
    is_native = model.encoding == "native"
    counts = column.value_counts(dropna=is_native).sort_index()
    most = MOST_NATIVE_CATEGORIES if is_native else MOST_ONE_HOT_CATEGORIES
    has_others = len(counts) >= most
    if has_others:
        counts = counts.sort_values(kind="stable").iloc[1 - most :].sort_index()
    kept = [each if isinstance(each, str) else None for each in counts.index]
    codes: dict[str | None, float] = {each: code for code, each in enumerate(kept)}
    if is_native:
        outputs = [Output(name, name, "code")] * bool(codes)
        codes[None] = np.nan
    else:
        labels = [*(each or "nan" for each in kept), *["others"] * has_others]
        outputs = [Output(f"{name}_{n}", name, "category", value=i) for i, n in enumerate(labels)]
    spellings = {
        k: text for k, text in entry.get("spellings", {}).items() if clean(text or k) in codes
    }
    used = {"codes": codes, "other": len(kept) if has_others else np.nan, "spellings": spellings}
    return {**entry, **used, "type": pd.api.types.pandas_dtype("str")}, outputs


def _named(outputs: list[Output], model: Model) -> list[Output]:
    """The outputs under names that differ, and that the estimator takes."""
    is_booster = library_of(model.estimator) in ("lightgbm", "xgboost")
    seen: Counter[str] = Counter()
    named = []
    for output in outputs:
        name = _REFUSED_BY_BOOSTERS.sub("_", output.name) if is_booster else output.name
        seen[key := name.replace(" ", "_")] += 1
        named.append(output._replace(name=name if seen[key] == 1 else f"{name} ({seen[key]})"))
    return named
