"""Plans, from some training rows, how a model's estimator gets its columns."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.portable.columns import Schema
from prefect_hpo.data.portable.encoding import Output, date_parts
from prefect_hpo.data.portable.values import clean
from prefect_hpo.data.splits import Rows
from prefect_hpo.study.estimators import library_of, most_own_categories
from prefect_hpo.study.models import Model
from prefect_hpo.training.signals import Labels, learn_signals

LEAST_CATEGORY_ROWS = 30
MOST_NATIVE_CATEGORIES = 250
MOST_ONE_HOT_CATEGORIES = 50
_REFUSED_BY_BOOSTERS = re.compile(r'[\[\]<>{}",:]')


@dataclass(frozen=True)
class EncoderPlan:
    """An encoder's `outputs`, and a `schema` that holds no category but those that they use.

    `signals` has, by input and part, the values that the training rows get in place of their own.
    """

    schema: Schema
    outputs: list[Output]
    signals: dict[tuple[str, str | None], Any]

    def for_training(self, encoded: Any) -> Any:
        """The encoded training rows, with their signals replaced."""
        for place, output in enumerate(self.outputs):
            if (values := self.signals.get((output.source, output.part))) is not None:
                cells = encoded.iloc if isinstance(encoded, pd.DataFrame) else encoded
                cells[:, place] = (values - output.centre) / output.spread
        return encoded


def plan_encoder(dataset: Dataset, rows: Rows, model: Model) -> EncoderPlan:
    """How the model gets its columns, as these training rows suggest."""
    schema, groups = dict(dataset.schema), []
    signals: dict[tuple[str, str | None], Any] = {}
    most_own = most_own_categories(model.estimator) if model.preset is None else 0
    labels = cache(lambda: Labels.of(dataset, rows))
    for name, column in dataset.features.iloc[rows].items():
        entry, outputs = schema[name], []
        parts: dict[Any, Any] = {}
        if entry["kind"] != "text":
            parts = date_parts(column.to_numpy()) if entry["kind"] == "date" else {None: column}
        elif 0 < len(getattr(entry["type"], "categories", ())) <= most_own:
            outputs = [Output(name, name, "own")]
        elif column.nunique() < MOST_ONE_HOT_CATEGORIES:
            schema[name], outputs = _categories(name, column, entry, model)
        else:
            learned, parts = learn_signals(column, labels())
            # Beside its signal, a category needs the rows to show interactions to earn a place.
            entry = entry | learned
            schema[name], outputs = _categories(name, column, entry, model, LEAST_CATEGORY_ROWS)
            signals |= {(name, part): values for part, values in parts.items()}
        groups.append(outputs + [o for p, v in parts.items() for o in _numbers(name, p, v, model)])
    return EncoderPlan(schema, _in_order(list(schema), groups, model), signals)


def _in_order(names: list[str], groups: list[list[Output]], model: Model) -> list[Output]:
    if model.keeps_places:
        # Settings that count columns then mean the user's. Further columns follow at the end.
        firsts = [(g or [Output(n, n, "constant")])[0] for n, g in zip(names, groups, strict=True)]
        return _named([*firsts, *(each for group in groups for each in group[1:])], model)
    ranks = {"code": 0, "category": 0, "number": 1, "gap": 2}
    return sorted((o for group in groups for o in group), key=lambda o: ranks[o.holds])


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
    name: str, column: pd.Series, entry: dict[str, Any], model: Model, least_rows: int = 0
) -> tuple[dict[str, Any], list[Output]]:
    is_native = model.encoding == "native"
    counts = column.value_counts(dropna=is_native).sort_index()
    most = MOST_NATIVE_CATEGORIES if is_native else MOST_ONE_HOT_CATEGORIES
    common = counts.sort_values(kind="stable").iloc[1 - most :] if len(counts) >= most else counts
    common = common[common >= least_rows]
    has_others, counts = 0 < len(common) < len(counts), common.sort_index()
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
