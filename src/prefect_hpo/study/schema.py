"""The study file's schema, which the command and the Python functions share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Final, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, PositiveInt, field_validator, model_validator

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.problem import Resource, ResourceKind
from prefect_hpo.study import sources
from prefect_hpo.study.local_code import LocalCode
from prefect_hpo.study.settings import Seconds, Settings, to_seconds

STUDY_FORMAT: Final = 1
LEAST_WORKER_MEMORY = 10**8
SearchKind = Literal["table", "function", "outcome"]
Task = Literal["binary", "multiclass", "regression"]
Names = Annotated[
    list[str], BeforeValidator(lambda given: [given] if isinstance(given, str | int) else given)
]
Loss = Callable[[Any, Any, Any], Any]


class DataSpec(Settings):
    source: Any = Field(repr=False, description="A file, glob, URL, SQL source or module:function")
    target: str = Field(description="The column to predict")
    task: Task | Literal["classification"] | None = None
    positive: str | bool | None = Field(None, description="The class that f1 and the like are for")
    id: str | None = Field(None, description="The column that identifies a row for good")
    group: str | None = Field(None, description="Rows of one group stay on one side of each split")
    time: str | None = Field(None, description="Splits train on the past and score on what follows")
    gap: float | str | None = Field(None, description="Time left out before each scored period")
    weight: str | None = None
    drop: Names = []
    read: sources.ReadOptions = sources.ReadOptions()

    @field_validator("source")
    @classmethod
    def _read_source(cls, source: Any) -> Any:
        if isinstance(source, dict):
            return sources.SqlSource.parse(source, "an SQL source")
        if source is None or isinstance(source, list | int | float):
            raise ValueError("give one file, glob, URL, SQL source or module:function.")
        return str(source) if hasattr(source, "__fspath__") else source

    @model_validator(mode="after")
    def _check_gap(self) -> Self:
        if self.gap is not None and (self.time is None or to_seconds(self.gap) < 0):
            raise ValueError("gap needs a `time` column, and cannot be negative.")
        return self


class Budget(Settings):
    trials: PositiveInt | None = None
    timeout: Seconds | None = None
    trial_timeout: Seconds | None = None
    patience: PositiveInt | None = Field(None, description="Trials without a new best score")
    target: float | None = Field(None, description="A score that is good enough")
    resource: ResourceKind | None = Field(None, description="What early stopping rations")
    min_budget: PositiveInt | None = None
    max_budget: PositiveInt | None = None

    def within(self, kind: ResourceKind, low: int, high: int) -> Resource:
        """The resource from `low` to `high`, or to this budget's own ends where it sets them."""
        high = self.max_budget or high
        if (self.min_budget or 0) > high:
            raise InputError(f"min_budget is above the full budget of {high} {kind}. Lower it.")
        return Resource(kind, self.min_budget or min(low, high), high)


class Schedule(Settings):
    cron: str | None = None
    interval: Seconds | None = None
    timezone: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("give either cron or interval.")
        return self


class CheckSchedule(Schedule):
    retune: bool = Field(False, description="Start a retune when the champion is degraded")


class SearchSettings(Settings):
    """What searches over tables and over plain functions have in common."""

    name: str = Field(description="Also names the MLflow experiment and the registered model")
    space: dict[str, Any] | None = None
    strategy: str | dict[str, Any] | None = None
    start: list[dict[str, Any]] = Field([], description="Configurations to try first")
    precedents: list[sources.PrecedentSource] = []
    objectives: Names = []
    constraints: dict[str, float] = {}
    alternatives: PositiveInt | None = Field(None, description="Distinct near-best ones to report")
    budget: Budget = Budget()
    workers: PositiveInt | None = Field(None, description="By default one per core")
    worker_memory: ByteSize | None = Field(None, description="Each worker's limit, such as 4GB")
    cluster: str | None = Field(None, description="A Dask scheduler, as tcp://host:8786")
    seed: int = Field(0, ge=0, lt=2**31)
    warm_start: bool = False
    folder: str = Field(".", description="Where relative paths and local modules are found")
    _code: LocalCode

    kind: ClassVar[SearchKind] = "function"
    has_champion: ClassVar[bool] = False
    """Runs of such a study go one at a time, and each is announced."""

    def model_post_init(self, context: Any) -> None:
        self._code = (context or {}).get("code") or LocalCode(self.folder)

    @property
    def code(self) -> LocalCode:
        """The modules beside the study. Its copies share them."""
        return self._code

    @property
    def has_inline_secret(self) -> bool:
        """Whether an address spells out a credential, so that the study must not be stored."""
        return any(source.has_inline_secret for source in self.precedents)

    def without_addresses(self) -> Self:
        """A copy that is safe to store beside what its addresses gave."""
        return self.model_copy(update={"precedents": []})

    @field_validator("worker_memory")
    @classmethod
    def _check_memory(cls, size: ByteSize | None) -> ByteSize | None:
        if size is not None and size < LEAST_WORKER_MEMORY:
            raise ValueError("give at least 100MB, with a unit, such as 4GB.")
        return size

    @field_validator("cluster")
    @classmethod
    def _check_cluster(cls, address: str | None) -> str | None:
        form = r"((?!http)[a-z]+://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}"
        if address is not None and not re.fullmatch(form, address):
            raise ValueError("give the Dask scheduler's own address, such as tcp://10.0.0.5:8786.")
        return address

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        # MLflow puts the name into model URIs and filters, neither of which can escape it.
        if not re.fullmatch(r"\w(?:[\w .-]{0,98}\w)?", name):
            raise ValueError(
                f"{name!r} cannot name a model. Use at most 100 letters, digits and "
                "underscores, with spaces, dots or dashes between them."
            )
        return name


class Study(SearchSettings):
    """A search over a table, and what becomes of its best model."""

    version: Literal[1] = Field(STUDY_FORMAT, description="The study file's format")
    data: DataSpec
    model: Any = "hist_gradient_boosting"
    metric: Any = None
    cv: Any = 5
    holdout: float | str = 0.2
    warm_start: bool = True
    registers: bool = Field(True, alias="register")
    refit: Literal["scored", "all"] | None = None
    promote: Literal["auto", "manual"] = "auto"
    margin: float = Field(0.0, ge=0, description="The gain that `better` must clearly exceed")
    short_retunes: bool = Field(True, description="A retune stops once gains are within noise")
    schedule: Schedule | None = None
    check: CheckSchedule | None = Field(None, description="When to check between retunes")
    nested: Any = Field(None, description="Outer folds of a nested cross-validation")

    kind = "table"
    has_champion = True

    @property
    def has_inline_secret(self) -> bool:
        return super().has_inline_secret or sources.has_inline_secret(self.data.source)

    def without_addresses(self) -> Self:
        data = self.data.model_copy(update={"source": sources.describe(self.data.source)})
        return super().without_addresses().model_copy(update={"data": data})

    @model_validator(mode="before")
    @classmethod
    def _nested_only_estimates(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("nested") is not None:
            return {"register": False, "warm_start": False, **given}
        return given

    @field_validator("cv", "nested", "holdout", mode="before")
    @classmethod
    def _unquote_numbers(cls, given: Any) -> Any:
        if isinstance(given, str) and re.fullmatch(r"\d*\.?\d+", given):
            return float(given) if "." in given else int(given)
        return given

    @property
    def measures(self) -> tuple[str, ...]:
        """What is measured of each fit, for objectives and constraints."""
        return tuple(dict.fromkeys([*self.objectives, *self.constraints]))

    @property
    def refits_all(self) -> bool:
        """Whether the served fit has the holdout's rows too."""
        return self.refit != "scored"

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        for key, cv in {"cv": self.cv, "nested": 2 if self.nested is None else self.nested}.items():
            if not hasattr(cv, "get_n_splits") and not (type(cv) is int and cv >= 2):
                raise ValueError(f"{key} must be a number of folds, 2 or more, or a splitter.")
        if isinstance(self.holdout, str):
            if self.data.time is None or to_seconds(self.holdout) <= 0:
                raise ValueError("holdout is a share such as 0.2 or, with data.time, a span.")
        elif not 0 <= self.holdout < 1:
            raise ValueError("holdout is a share of the rows below 1, such as 0.2.")
        elif self.holdout == 0 and self.registers:
            raise ValueError("a model is registered on its holdout score: set `register: false`.")
        return self


class FunctionStudy(SearchSettings):
    """A search for the parameters at which a function is lowest."""

    objective: Any


@dataclass(frozen=True, eq=False, repr=False)
class Bilevel:
    """Losses for `minimize` to descend. Each is a JAX function of `(weights, hyper, data)`.

    `weights` and `hyper` are the starting values: arrays, or dicts and lists of them. Training
    minimises `training_loss` over the weights, and the search minimises `validation_loss` of the
    trained weights over `hyper`, within `bounds`. `check_loss`, on other rows, stops a descent
    that overfits and ranks the trials. `train` replaces the built-in training: it takes the same
    arguments as a loss, and returns the trained weights.
    """

    training_loss: Loss
    validation_loss: Loss
    weights: Any
    hyper: Any
    data: Any = None
    check_loss: Loss | None = None
    train: Callable[[Any, Any, Any], Any] | None = None
    bounds: tuple[float, float] = (float("-inf"), float("inf"))


class BilevelStudy(FunctionStudy):
    """A descent of a user's own losses."""

    @field_validator("objective")
    @classmethod
    def _from_its_parts(cls, given: Any) -> Any:
        return Bilevel(**given) if isinstance(given, dict) else given


class CrossValidation(Settings):
    """An estimator with its rows and splits, and the other `arguments` of each fit.

    `splits` may hold repeats after the first `folds`. `metric` picks among several scorers.
    """

    estimator: Any
    x: Any
    y: Any
    splits: list[Any]
    folds: int
    metric: str
    arguments: dict[str, Any]


class EstimatorStudy(FunctionStudy):
    """The study behind `FlowSearchCV`."""

    objective: CrossValidation
