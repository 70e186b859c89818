"""What a version keeps of its table and its scores, by which later tables are checked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.entities import Run
from pydantic import BaseModel

from prefect_hpo.data.checks.baseline import UsualFit
from prefect_hpo.data.checks.findings import Sign
from prefect_hpo.data.checks.profile import Profile
from prefect_hpo.data.identity import Hashes
from prefect_hpo.data.known_rows import KnownRows

TABLE_RECORD_FORMAT = 1
TABLE_RECORD_FILE = "table.json"
KNOWN_ROWS_FILE = "table_rows.npz"
RECIPE_FILE = "recipe.pickle"
_SPREADS_IN_INTERVAL = 4


class ScoreRecord(BaseModel):
    """A score on a holdout of so many `rows`, with its standard error and a dummy's score.

    `worst` is that of the worst earlier period, where the rows have an order in time.
    """

    metric: str
    score: float
    error: float
    dummy: float
    rows: int
    worst: float | None = None

    @classmethod
    def of_run(cls, run: Run) -> "ScoreRecord":
        """What a search logged, for a version that keeps no record itself."""
        metrics, params = run.data.metrics, run.data.params
        return cls(
            metric=params["metric"],
            score=metrics["holdout_score"],
            error=(metrics["holdout_high"] - metrics["holdout_low"]) / _SPREADS_IN_INTERVAL,
            dummy=metrics["dummy_score"],
            rows=int(params["data.holdout_rows"]),
        )


class TableRecord(BaseModel):
    """A version's record. `data` has the study's `data` keys, all but the source.

    `sent_columns` are all the columns that this version or an earlier champion took. `signs`
    are those for which its table was doubted. `settings` and `recipe` are digests.
    """

    format: int = TABLE_RECORD_FORMAT
    data: dict[str, Any]
    hashed_columns: list[str]
    sent_columns: list[str]
    until: float | None
    signs: list[Sign]
    holds: int
    profile: Profile
    fit: UsualFit
    scores: list[ScoreRecord]
    settings: str
    recipe: str | None


@dataclass(frozen=True)
class TableFiles:
    """A record, hashes of the table's used, doubted and unlabelled rows, and the pickled recipe."""

    record: TableRecord
    known: KnownRows
    suspect: Hashes
    unlabelled: Hashes
    recipe: bytes | None

    def save(self, folder: Path) -> None:
        (folder / TABLE_RECORD_FILE).write_text(self.record.model_dump_json(), encoding="utf-8")
        assert self.known.labelled is not None
        features, labelled = self.known.features, self.known.labelled
        np.savez(
            folder / KNOWN_ROWS_FILE,
            features=features,
            labelled=labelled,
            suspect=self.suspect,
            unlabelled=self.unlabelled,
        )
        if self.recipe is not None:
            (folder / RECIPE_FILE).write_bytes(self.recipe)

    @classmethod
    def load(cls, folder: Path) -> "TableFiles | None":
        """The files of a saved model, or `None` for one of the first, which lack them."""
        if not (folder / TABLE_RECORD_FILE).exists():
            return None
        record = TableRecord.model_validate_json((folder / TABLE_RECORD_FILE).read_bytes())
        if record.format > TABLE_RECORD_FORMAT:
            raise ValueError("it comes from a newer prefect-hpo, so upgrade this one")
        recipe = None if record.recipe is None else (folder / RECIPE_FILE).read_bytes()
        with np.load(folder / KNOWN_ROWS_FILE) as rows:
            known = KnownRows(record.hashed_columns, rows["features"], rows["labelled"])
            return cls(record, known, rows["suspect"], rows["unlabelled"], recipe)
