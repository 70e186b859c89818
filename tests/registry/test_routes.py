"""Every route to a registered model gives the same prediction, however the rows were saved."""

import io
import json
import pickle
import tempfile
from decimal import Decimal
from pathlib import Path

import cloudpickle
import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import churn_table, plan_for
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mlflow.exceptions import MlflowException
from mlflow.models import infer_signature
from mlflow.pyfunc.scoring_server import invocations
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import FeatureHasher
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils.validation import check_is_fitted

from benchmarks.retuning import Retunes
from prefect_hpo.registry.estimator import TunedEstimator
from prefect_hpo.registry.packaging import FittedModel, Lineage, save_model
from prefect_hpo.registry.predicting import predict_batches
from prefect_hpo.registry.saved_model import SavedModel
from prefect_hpo.study.sources import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = 60


def saved(source, folder, **options):
    """The model of a search's first trial, as pyfunc loads it and as the package does."""
    plan = plan_for(source, cv=2, **{"model": "linear", **options})
    rows, first = np.arange(len(plan.table.dataset)), next(iter(plan.problem.starts), {})
    fitted = FittedModel.load(plan.work.refit([(first, 1)], rows)[0])
    save_model(fitted, Lineage.of(plan.table, rows), folder := Path(folder, "model"))
    return mlflow.pyfunc.load_model(str(folder)), SavedModel(folder)


def served(model, body, kind="application/json"):
    answer = invocations(body, kind, model, model.metadata.get_input_schema())
    return json.loads(answer.response)["predictions"]


def command(own, path):
    return pd.concat(predict_batches(own, str(path), ReadOptions())).prediction.to_numpy()


def among(*values, dtype=None):
    return lambda rng: pd.Series(
        [values[n] for n in rng.integers(len(values), size=ROWS)], dtype=dtype
    )


def numbers(dtype):
    return lambda rng: pd.Series(rng.integers(1, 99, ROWS)).astype(dtype)


def times(zone):
    def column(rng):
        hours = pd.to_timedelta(rng.integers(0, 900, ROWS), "h")
        return pd.Series(pd.Timestamp("2024-03-01", tz=zone) + hours)

    return column


COLUMNS = {
    "float": lambda rng: pd.Series(rng.integers(-2999, 2999, ROWS) / 1000),
    "single": lambda rng: pd.Series(rng.normal(size=ROWS).round(2), dtype="float32"),
    "thousands": lambda rng: pd.Series(rng.integers(1, 999, ROWS) * 1000),
    "decimal": among(Decimal("1.5"), Decimal("2.25"), Decimal("7.75")),
    **{kind: numbers(kind) for kind in ("int8", "uint32", "Int64", "Float64", "int64[pyarrow]")},
    "sparse": numbers(pd.SparseDtype(float)),
    "bool": among(True, False),
    "boolean": among(True, False, dtype="boolean"),
    "str": among("north", "Zürich", "a, b"),
    "object": among("x", "y", "7", dtype=object),
    "string": among("yes", "no", dtype="string"),
    "arrow text": among("p", "q", dtype=pd.ArrowDtype(pa.string())),
    "review": lambda rng: pd.Series([f"box {n} was late" for n in rng.permutation(ROWS)]),
    "padded": among(" clerk", " nurse ", "pilot "),
    "postcode": among("01010", "02020", "94040"),
    "version": among("1.10", "1.20", "2.x"),
    "flag text": among("TRUE", "FALSE"),
    "category": among("low", "high", dtype="category"),
    "grade": among(2, 10, 11, dtype="category"),
    "naive": times(None),
    "utc": times("UTC"),
    "new york": times("America/New_York"),
    "date": lambda rng: times(None)(rng).dt.date,
    "time": lambda rng: times(None)(rng).dt.time,
    "period": lambda rng: times(None)(rng).dt.to_period("D"),
    "duration": lambda rng: pd.Series(pd.to_timedelta(rng.integers(1, 99, ROWS), "h")),
}


def write_padded(table, path):
    """With a space after each comma."""
    lines = [map(str, table), *table.astype(object).where(table.notna(), "").to_numpy()]
    quoted = ([f'"{cell}"' if "," in str(cell) else str(cell) for cell in row] for row in lines)
    path.write_text("".join(", ".join(row) + "\n" for row in quoted))


def dense(column):
    return column.sparse.to_dense() if isinstance(column.dtype, pd.SparseDtype) else column


WAYS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "german": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "padded": write_padded,
    "json": lambda table, path: path.write_text(as_json(table, lines=True)),
    "parquet": lambda table, path: table.apply(dense).to_parquet(path),
}


def as_json(table, **options):
    plain = table.astype(object).map(
        lambda v: v if isinstance(v, int | float | str) else str(v), na_action="ignore"
    )
    return plain.to_json(orient="records", **options)


def every_value(x):
    """Features that change with any change to a value or to a column's type."""
    return [
        [f"{n} {x[n].dtype} {v}" for n, v in row.items()] for _, row in x.astype(object).iterrows()
    ]


HASHING = make_pipeline(
    FunctionTransformer(every_value),
    FeatureHasher(256, input_type="string"),
    Ridge(solver="cholesky", fit_intercept=False),
)


@settings(max_examples=24, phases=[Phase.generate])
@given(
    seed=st.integers(0, 999),
    trained_on=st.sampled_from(["frame", "frame", *WAYS]),
    model=st.sampled_from(["linear", "hist_gradient_boosting", HASHING]),
    has_gaps=st.booleans(),
)
def test_every_route_gives_the_same_predictions(seed, trained_on, model, has_gaps):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({n: COLUMNS[n](rng) for n in rng.choice(list(COLUMNS), 7, replace=False)})
    y = sum(pd.factorize(x[name].astype(str))[0] % 3 for name in x) + rng.random(ROWS).round(2)
    if has_gaps:
        x = x.apply(lambda column: column.mask(rng.random(ROWS) < 0.1))
    if trained_on != "frame":
        # A file gives a duration a unit, and does not say that a number is single.
        x = x.drop(columns=["duration", "single"], errors="ignore")
    space = {"min_samples_leaf": [3]} if model == "hist_gradient_boosting" else None

    with tempfile.TemporaryDirectory() as folder:
        source, path = x.assign(target=y), Path(folder, "rows.txt")
        if trained_on != "frame":
            WAYS[trained_on](source, source := path)
        pyfunc, own = saved(source, folder, model=model, space=space)
        expected, got = pyfunc.predict(x), {}
        for way, write in WAYS.items():
            write(x, path)
            got[f"command, {way}"] = command(own, path)
    text, records = x.to_csv(index=False), json.loads(as_json(x))
    got |= {
        "load": TunedEstimator.of("routes", 1, own.predictor).predict(x),
        "other order": pyfunc.predict(x[x.columns[::-1]].assign(more=0)),
        "read_csv": pyfunc.predict(pd.read_csv(io.StringIO(text))),
        "csv request": served(pyfunc, text, "text/csv"),
        "json request": served(pyfunc, json.dumps({"dataframe_records": records})),
        "json inputs": served(pyfunc, json.dumps({"inputs": records})),
    }
    for route, answers in got.items():
        assert list(answers) == pytest.approx(list(expected)), route
    for row in range(5):
        alone = x[row : row + 1].to_csv(index=False)
        for answers in (
            pyfunc.predict(pd.read_csv(io.StringIO(alone))),
            served(pyfunc, alone, "text/csv"),
            served(pyfunc, json.dumps({"dataframe_records": [records[row]]})),
        ):
            assert list(answers) == pytest.approx([expected[row]])
    if model is HASHING and trained_on == "frame":
        assert expected == pytest.approx(clone(model).fit(x, y).predict(x))


def test_the_signature_has_the_required_inputs_and_the_output(tmp_path):
    signature = saved(churn_table(), tmp_path, target="churn")[0].metadata.signature
    inputs = [(each.name, each.type.name, each.required) for each in signature.inputs]

    kinds = {"age": "double", "spend": "double", "plan": "string", "joined": "string"}
    assert inputs == [(name, kind, True) for name, kind in kinds.items()]
    assert [each.type.name for each in signature.outputs] == ["string"]


def test_other_models_keep_mlflows_checks(tmp_path):
    saved(churn_table(), tmp_path, target="churn")
    x, path = pd.DataFrame({"a": [0.5, 2.5]}), str(tmp_path / "other")
    options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
    mlflow.sklearn.save_model(Ridge().fit(x, x.a), path, signature=infer_signature(x), **options)
    with pytest.raises(MlflowException, match="Failed to enforce schema"):
        mlflow.pyfunc.load_model(path).predict(pd.DataFrame({"a": [2, 3]}))


BY_SHOP = make_pipeline(make_column_transformer((OneHotEncoder(), ["shop"])), Ridge())


@pytest.mark.parametrize(
    ("model", "dtype", "most"),
    [
        ("linear", "str", 0),
        ("linear", "category", 0),
        (BY_SHOP, "str", 0),
        (BY_SHOP, "category", 0),
    ],
)
def test_a_model_holds_no_value_that_it_does_not_use(tmp_path, model, dtype, most):
    rng = np.random.default_rng(0)
    emails = pd.Series([f"person{n}@shop.example" for n in rng.integers(0, 200, 600)], dtype=dtype)
    table = pd.DataFrame({"email": emails, "shop": "a", "target": rng.normal(size=600)})
    saved(table, tmp_path, model=model)

    stored = b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    assert sum(email.encode() in stored for email in set(emails)) == most


def test_a_text_column_of_a_frame_that_holds_amounts_is_read_as_its_file_would_be(tmp_path):
    amounts = np.random.default_rng(0).integers(100, 3000, 200) / 10
    table = pd.DataFrame({"total": amounts.astype(str), "target": amounts.astype(str)})
    table.loc[:4, "total"], table.loc[5, "target"] = " ", " "
    model, _ = saved(table, tmp_path)

    assert model.predict(pd.DataFrame({"total": ["123.4"]})) == pytest.approx(123.4, abs=1)


def test_a_request_is_read_by_the_training_files_conventions(tmp_path):
    rows = [f"{n}.250.000;{n % 18 + 13}.03.2024;{n * 1000 + 250}" for n in range(1, 99)]
    (path := tmp_path / "t.csv").write_text("\n".join(["price;day;target", *rows]))
    model, _ = saved(path, tmp_path)
    plain = pd.DataFrame({"price": [250_000], "day": pd.Timestamp("2024-04-01")})

    assert served(model, "price,day\n250.000,01.04.2024\n", "text/csv") == list(
        model.predict(plain)
    )
    assert model.predict(plain.assign(day=45383)) == model.predict(plain)


def test_a_loaded_version_works_with_scikit_learns_tools(tmp_path):
    x = churn_table()
    y = x.pop("churn")
    pyfunc, own = saved(x.assign(target=y), tmp_path)
    tuned = pickle.loads(pickle.dumps(TunedEstimator.of("churn", 1, own.predictor)))

    check_is_fitted(clone(tuned))
    assert (list(tuned.feature_names_in_), list(tuned.classes_)) == (list(x), ["No", "Yes"])
    assert (tuned.predict(x.to_numpy()) == pyfunc.predict(x)).all()
    assert (tuned.estimator_.predict(tuned.prepare(x).to_numpy()) == tuned.predict(x)).all()
    assert get_scorer("roc_auc")(tuned, x, y) > 0.85
    found = permutation_importance(tuned, x, y, n_repeats=2, random_state=0).importances_mean
    assert list(x.columns[np.argsort(-found)[:2]]) == ["age", "plan"]
    assert pickle.loads(cloudpickle.dumps(pyfunc.unwrap_python_model())).predict(None, x)[0] in set(
        y
    )


def test_the_command_says_when_a_columns_values_are_mostly_new(tmp_path, caplog):
    _, own = saved(churn_table(), tmp_path, target="churn")
    rows = churn_table(40, seed=1)
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    command(own, path)
    assert "never occurred" not in caplog.text

    rows.assign(plan=["basic"] * 10 + ["PLUS+"] * 30).to_csv(path, index=False)
    assert len(command(own, path)) == 40
    assert "75% of the values in column 'plan' never occurred in training" in caplog.text


def test_serials_are_dates_where_the_study_or_its_champion_expects_dates():
    table = churn_table()
    serials = table.assign(joined=(table.joined - pd.Timestamp("1899-12-30")).dt.days)
    timed = plan_for(serials, target="churn", time="joined", gap="7d").table.dataset
    retuned = Retunes({"target": "churn", "model": "linear"}).after(table).plan(serials)

    assert timed.features.joined.equals(table.joined)
    assert retuned.table.dataset.features.joined.equals(table.joined)
    assert not retuned.review.findings


def test_a_client_is_told_what_is_wrong_with_its_rows(tmp_path):
    model, _ = saved(churn_table(), tmp_path, target="churn")
    with pytest.raises(MlflowException) as refusal:
        served(model, json.dumps({"dataframe_records": [{"age": 1, "spend": 2, "plan": "plus"}]}))
    assert "the rows lack: joined" in refusal.value.message
    assert refusal.value.get_http_status_code() == 400
