"""What a search gives back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from prefect_hpo.core.space import label
from prefect_hpo.core.text import Table, shorten

if TYPE_CHECKING:
    import pandas as pd

    from prefect_hpo.registry.bootstrap import Rival

LONGEST_CELL = 24


@dataclass(kw_only=True)
class SearchResult:
    """What every kind of search gives back.

    `schedule` is set where parameters changed during training, as under `pbt`. `learned` holds
    the hyperparameters that a gradient strategy descended.
    """

    name: str
    strategy: str
    best_params: dict[str, Any]
    best_trial: int
    trials: dict[str, int]
    stopped_by: str
    run_id: str
    flow_run_id: str | None
    tracking_uri: str
    seconds: float
    measures: dict[str, float] = field(default_factory=dict)
    pareto_front: list[dict[str, Any]] = field(default_factory=list)
    alternatives: list[dict[str, Any]] = field(default_factory=list)
    schedule: list[dict[str, Any]] = field(default_factory=list)
    learned: Any = field(default=None, repr=False)
    cautions: list[str] = field(default_factory=list)
    run_url: str | None = None
    flow_run_url: str | None = None
    report_gaps: list[str] = field(default_factory=list, repr=False)
    findings: dict[str, str] = field(default_factory=dict, repr=False)

    def to_json(self) -> str:
        return json.dumps({each.name: _plain(getattr(self, each.name)) for each in fields(self)})


@dataclass(kw_only=True)
class MinimizeResult(SearchResult):
    """What `minimize` gives back."""

    best_value: float


@dataclass(kw_only=True)
class EstimatorResult(MinimizeResult):
    """What `FlowSearchCV` gets back. `best_value` is a score, so higher is better."""

    candidates: list[dict[str, Any]] = field(default_factory=list, repr=False)


@dataclass(kw_only=True)
class TuneResult(SearchResult):
    """What `tune` gives back.

    `cv_score` chose the winner, so it is optimistic; `holdout_score` is the honest figure.
    `suspect` has what the checks found in the data, and `health` how the champion was doing.
    If it `kept_recipe`, the version is the champion's recipe fitted anew, and not the winner.
    """

    metric: str
    task: str
    rows: int
    best_model: str
    cv_score: float
    holdout_score: float | None = None
    holdout_interval: tuple[float, float] | None = None
    dummy_score: float | None = None
    default_score: float | None = None
    rivals: list["Rival"] = field(default_factory=list)
    defaults_note: str | None = None
    model_uri: str | None = None
    version: int | None = None
    champion_version: int | None = None
    champion_score: float | None = None
    decision: str | None = None
    promoted: bool = False
    reason: str = "`register` is off for this search."
    notes: list[str] = field(default_factory=list)
    suspect: list[str] = field(default_factory=list)
    health: dict[str, Any] | None = None
    kept_recipe: bool = False
    offered_version: int | None = None
    nested_score: float | None = None
    nested_scores: list[float] = field(default_factory=list)
    optimism: float | None = None

    def add_nested(self, scores: Sequence[float]) -> None:
        if scores:
            self.nested_scores, self.nested_score = list(scores), fmean(scores)
            self.optimism = self.cv_score - self.nested_score


@dataclass(kw_only=True)
class SkippedResult(TuneResult):
    """A run that made no search. It has the usual fields, with `None` for what only one gives."""

    strategy: Any
    metric: Any
    task: Any
    rows: Any
    best_params: Any = None
    best_trial: Any = None
    best_model: Any = None
    cv_score: Any = None
    trials: dict[str, int] = field(default_factory={"complete": 0, "pruned": 0, "failed": 0}.copy)
    stopped_by: str = "skipped"
    decision: str | None = "skipped"


@dataclass(kw_only=True)
class OutcomeResult(SearchResult):
    """What an outcome search gives back.

    A proposal has `inputs`, `value`, `penalty`, `strangeness` and `nearest`, a real row. That has
    its `row` number, `inputs`, `value` and recorded `target`. `best_real` has the same keys, for
    the best real row within the bounds and constraints once the frozen values are put in.
    """

    model: str
    version: int
    aim: str
    proposals: list[dict[str, Any]]
    best_real: dict[str, Any] | None
    evaluations: int
    notes: list[str] = field(default_factory=list)

    def table(self) -> "pd.DataFrame":
        """Each proposal's line, and then its nearest real row's."""
        import pandas as pd

        lines = []
        for rank, proposal in enumerate(self.proposals, 1):
            for kind, each in (("proposal", proposal), ("nearest real row", proposal["nearest"])):
                figures = {f"({key})": each.get(key) for key in ("row", "value", "target")}
                lines.append({"(rank)": rank, "(kind)": kind, **figures, **each["inputs"]})
        return pd.DataFrame(lines, columns=list(lines[1]), dtype=object)

    def side_by_side(self) -> Table:
        """A line for each feature, with the nearest real row's value in brackets."""

        def cell(proposed: object, real: object) -> str:
            return f"{_cell_text(proposed)} ({_cell_text(real)})"

        proposals = self.proposals
        rows = [["Value", *(cell(each["value"], each["nearest"]["value"]) for each in proposals)]]
        for name in proposals[0]["inputs"]:
            cells = (cell(p["inputs"][name], p["nearest"]["inputs"][name]) for p in proposals)
            rows.append([_cell_text(name), *cells])
        heads = (f"{rank} (row {p['nearest']['row']})" for rank, p in enumerate(proposals, 1))
        return Table(["Proposal (nearest real)", *heads], rows)


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return "missing" if value is None else shorten(str(value), LONGEST_CELL)


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(each) for each in value]
    return label(value)
