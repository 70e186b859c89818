"""The settings of an outcome search, which looks for a registered model's best inputs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, PositiveInt, Tag, model_validator

from prefect_hpo.core.errors import InputError
from prefect_hpo.study.loading import is_study_file, read_settings
from prefect_hpo.study.schema import FunctionStudy, Names
from prefect_hpo.study.settings import Seconds, Settings
from prefect_hpo.study.sources import ReadOptions, SqlSource, describe, has_inline_secret

REFINING_SHARE = 1 / 3
LEAST_EVALUATIONS_EACH = 100
Code = str | Callable[..., Any]


class Limits(Settings):
    low: float | None = None
    high: float | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError("low must be below high.")
        return self


class Bounds(Limits):
    """A feature's allowed range. What is left out comes from the reference table."""

    step: float | None = Field(None, gt=0)
    type: Literal["int", "float"] | None = None


class Curve(Limits):
    over: str = Field(description="The feature along which the prediction is integrated")
    points: int = Field(12, ge=2, le=1000)


def _weighted(given: Any) -> Any:
    return dict.fromkeys(given, 1.0) if isinstance(given, list | tuple) else given


class LinearBound(Limits):
    sum: Annotated[dict[str, float], BeforeValidator(_weighted), Field(min_length=1)]

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.low is None and self.high is None:
            raise ValueError("give the sum a low, a high or both.")
        return self


def _form(given: Any) -> str:
    """Picks one member of a union, so that an error speaks of that one alone."""
    return "limits" if isinstance(given, Mapping | Limits) else "given"


Allowed = Annotated[
    Annotated[Bounds, Tag("limits")] | Annotated[list[Any], Field(min_length=1), Tag("given")],
    Discriminator(_form),
]
Constraint = Annotated[
    Annotated[LinearBound, Tag("limits")] | Annotated[Code, Tag("given")], Discriminator(_form)
]


class OutcomeSpec(Settings):
    model: str = Field(description="The registered model's name")
    version: str = Field("champion", description="A version's number or alias")
    reference: Any = Field(repr=False, description="Real rows, in any form that data.source takes")
    read: ReadOptions = ReadOptions()
    goal: Literal["maximize", "minimize"] | float = "maximize"
    label: str | bool | None = Field(None, description="The class whose probability is meant")
    curve: Curve | None = None
    objective: Code | None = None
    freeze: dict[str, Any] = {}
    bounds: dict[str, Allowed] = {}
    whole: Names = []
    constraints: list[Constraint] = []
    penalty: Code = Field("near_data", description="near_data, none or a function of the rows")
    count: int = Field(5, ge=1, le=50, description="How many proposals")
    separation: float = Field(0.5, gt=0, description="The least distance between two of them")
    evaluations: PositiveInt = 30_000
    islands: PositiveInt = 4
    lineage: dict[str, Any] = Field({}, description="Options of the lineage strategy")
    timeout: Seconds | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.curve is not None and self.objective is not None:
            raise ValueError("give either curve or objective.")
        if "optima" in self.lineage:
            raise ValueError("lineage.optima has no effect here. Set count.")
        if min(self.evaluations_per_island, self.evaluations_per_proposal) < LEAST_EVALUATIONS_EACH:
            raise ValueError(
                f"{self.evaluations} evaluations are too few for {self.islands} islands and "
                f"{self.count} proposals. Raise evaluations, or lower islands or count."
            )
        return self

    @property
    def evaluations_per_island(self) -> int:
        return int(self.evaluations * (1 - REFINING_SHARE) / self.islands)

    @property
    def evaluations_per_proposal(self) -> int:
        return int(self.evaluations * REFINING_SHARE / self.count)

    @property
    def source(self) -> Any:
        if isinstance(self.reference, dict):
            return SqlSource.parse(self.reference, "reference")
        return str(self.reference) if isinstance(self.reference, Path) else self.reference


class OutcomeStudy(FunctionStudy):
    """An outcome search. Each of its trials is an island of lineages, evolved in one job."""

    objective: OutcomeSpec

    kind = "outcome"

    @property
    def has_inline_secret(self) -> bool:
        return has_inline_secret(self.objective.source)

    def without_addresses(self) -> Self:
        described = self.objective.model_copy(update={"reference": describe(self.objective.source)})
        return self.model_copy(update={"objective": described})


_SEARCH_KEYS = ("name", "folder", "seed", "workers", "worker_memory", "cluster")
_MERGED_KEYS = ("freeze", "bounds", "read")


def is_outcome(source: Any, options: Mapping[str, Any]) -> bool:
    """Whether these arguments are those of `outcome`, as against `tune` or `minimize`."""
    settings = read_settings(Path(source).expanduser()) if is_study_file(source) else source
    return "reference" in options or (isinstance(settings, Mapping) and "reference" in settings)


def load_outcome(source: Any, **options: Any) -> OutcomeStudy:
    """A study whose trials are islands, from a file, its contents or a model's name."""
    subject, start = "The search", Path.cwd()
    if is_study_file(source):
        path = Path(source).expanduser().resolve()
        given, subject, start = read_settings(path), path.name, path.parent
        table = options.get("reference")
        if isinstance(table, str | Path) and Path(table).exists():
            options["reference"] = Path(table).resolve()
    else:
        given = dict(source) if isinstance(source, Mapping) else {"model": source}
    for key, value in options.items():
        if key in _MERGED_KEYS and isinstance(value, Mapping) and given.get(key):
            given[key] = {**given[key], **value}
        elif value is not None:
            given[key] = value
    if given.get("reference") is None:
        raise InputError("Give a table of real rows: TABLE after the model, or `reference`.")
    search = {key: given.pop(key) for key in _SEARCH_KEYS if key in given}
    outcome = OutcomeSpec.parse(given, subject)
    study = {
        "name": f"{outcome.model[:92]}-outcome",
        **search,
        "folder": str((start / str(search.get("folder", "."))).resolve()),
        "objective": outcome,
        "strategy": "manual",
        "budget": {"trials": outcome.islands, "timeout": outcome.timeout},
    }
    return OutcomeStudy.parse(study, subject)
