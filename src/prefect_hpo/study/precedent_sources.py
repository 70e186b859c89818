"""Where results from outside this study come from."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from prefect_hpo.study.settings import Settings
from prefect_hpo.study.sources import describe, has_inline_secret

Direction = Literal["minimize", "maximize"]


class PrecedentSource(Settings):
    """One item of the study file's `precedents`. It names one of `csv`, `optuna` and `mlflow`."""

    csv: str | None = Field(None, min_length=1, description="A table with a row for each result")
    optuna: str | None = Field(None, min_length=1, description="The name of an Optuna study")
    storage: str | None = Field(None, description="The Optuna study's database URL")
    mlflow: str | None = Field(None, min_length=1, description="The name of an MLflow experiment")
    score: str | None = Field(None, description="The column, metric or objective with the score")
    direction: Direction | None = Field(None, description="Which way the score is better")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.csv, self.optuna, self.mlflow].count(None) != 2:
            raise ValueError("give exactly one of `csv`, `optuna` and `mlflow`.")
        if (self.optuna is None) != (self.storage is None):
            raise ValueError(
                "`optuna` and `storage` go together, as in "
                "{optuna: my-study, storage: 'sqlite:///optuna.db'}."
            )
        if self.storage is not None and "://" not in self.storage and "${" not in self.storage:
            raise ValueError("`storage` must be a database URL, as in sqlite:///optuna.db.")
        if self.csv and (self.score is None or self.direction is None):
            raise ValueError(
                "a CSV file needs `score`, the name of its score column, and "
                "`direction`, either minimize or maximize."
            )
        return self

    @property
    def label(self) -> str:
        """The source in a few words that are safe for logs and tags."""
        if self.optuna:
            return f"Optuna study {self.optuna!r} in {describe(self.storage)}"
        return describe(self.csv) if self.csv else f"MLflow experiment {self.mlflow!r}"

    @property
    def has_inline_secret(self) -> bool:
        """Whether an address spells out a credential, so that these settings must not be stored."""
        return has_inline_secret(self.csv or self.storage)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        yield None, self.label
        yield "score", self.score
        yield "direction", self.direction
