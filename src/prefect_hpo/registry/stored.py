"""A registered version as it loads here, and the versions by which a table is judged."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.space import Floats
from prefect_hpo.core.tags import Tag
from prefect_hpo.data.checks.baseline import Baseline
from prefect_hpo.data.checks.probe import guesses_of
from prefect_hpo.data.known_rows import KnownRows
from prefect_hpo.data.portable.columns import Schema
from prefect_hpo.data.portable.predictor import Predictor
from prefect_hpo.data.prepared import CheckedTable
from prefect_hpo.data.splits import Rows
from prefect_hpo.registry.gate import Incomparable
from prefect_hpo.registry.packaging import MODEL_FORMAT, RECORD_FILE, FittedModel, Lineage
from prefect_hpo.registry.saved_model import SavedModel
from prefect_hpo.registry.table_record import ScoreRecord, TableFiles
from prefect_hpo.registry.versions import CHALLENGER, CHAMPION, Registry

BREAK = "break"
SCORED_FOLDER = "scored"
_SCORED_FILE = "fitted.pickle"


@dataclass(frozen=True)
class Trained:
    """A fit, and the rows that it trained on."""

    predictor: Predictor
    lineage: Lineage


@dataclass
class StoredVersion:
    """A version's `served` fit, and the `scored` one, which is another only if it was kept.

    `recipe_run` is the search that found its recipe.
    """

    version: int
    served: Trained
    scored: Trained
    table: TableFiles | None = None
    scores: list[ScoreRecord] = field(default_factory=list)
    recipe_run: str | None = None

    @classmethod
    def load(cls, version: int, folder: Path) -> "StoredVersion":
        """The version in a downloaded model, or else `Incomparable`."""
        subject = f"The champion, version {version},"
        if not (folder / RECORD_FILE).exists():
            raise Incomparable(
                f"{subject} has no record from prefect-hpo, so the rows it trained on are unknown."
            )
        try:
            lineage = Lineage.load(folder)
            if lineage.record.format > MODEL_FORMAT:
                raise ValueError("it comes from a newer prefect-hpo, so upgrade this one")
            model, table = SavedModel(folder), TableFiles.load(folder)
            served = scored = Trained(model.predictor, lineage)
            if (folder := folder / SCORED_FOLDER).exists():
                other = model.predictor_from((folder / _SCORED_FILE).read_bytes())
                scored = Trained(other, Lineage.load(folder))
        except Exception as error:
            raise Incomparable(f"{subject} does not load here: {error}.") from None
        return cls(version, served, scored, table, table.record.scores if table else [])

    @property
    def inputs(self) -> Schema:
        return self.served.predictor.schema

    @property
    def known(self) -> KnownRows:
        lineage = self.served.lineage
        identified = KnownRows(lineage.record.identity_columns, lineage.identities, None)
        return self.table.known if self.table else identified

    def has_target_of(self, table: CheckedTable) -> bool:
        target, labels = table.dataset.target, self.served.predictor.labels
        is_alike = (labels is None) == (target.labels is None)
        return is_alike and self.served.lineage.record.target == target.name

    def has_job_of(self, other: "StoredVersion") -> bool:
        ours, theirs = self.served, other.served
        is_alike = np.array_equal(ours.predictor.labels, theirs.predictor.labels)
        return is_alike and ours.lineage.record.target == theirs.lineage.record.target

    def baseline(self, table: CheckedTable) -> Baseline:
        """The version as a yardstick for this table."""
        predictor = self.served.predictor

        def guess(rows: Rows) -> Floats | None:
            if np.array_equal(predictor.labels, table.dataset.target.labels):
                with suppress(Exception):  # The rows may lack its inputs, or it may refuse them.
                    return guesses_of(predictor, table.rows.iloc[rows])
            return None

        if self.table is None:
            return Baseline(self.version, self.inputs, self.known, self.known.features[:0], guess)
        record, suspect = self.table.record, self.table.suspect
        return Baseline(
            *(self.version, self.inputs, self.known, suspect, guess, tuple(record.signs)),
            holds=record.holds,
            until=record.until if record.data["time"] == table.study.data.time else None,
            profile=record.profile,
            fit=record.fit,
        )


def save_scored_fit(fitted: FittedModel, lineage: Lineage, model_folder: Path) -> None:
    """Keep the scored fit with a model that has no recipe, and left no rows to compare on."""
    folder = model_folder / SCORED_FOLDER
    folder.mkdir()
    (folder / _SCORED_FILE).write_bytes(fitted.pickled)
    lineage.save(folder)


class Shelf(Protocol):
    """The `champion`, the one before it, and a later version whose table was `doubted`.

    `before_break` is the champion before the latest one whose table showed a break.
    """

    @property
    def champion(self) -> StoredVersion | None: ...

    @property
    def previous(self) -> StoredVersion | None: ...

    @property
    def before_break(self) -> StoredVersion | None: ...

    @property
    def doubted(self) -> StoredVersion | None: ...


class RegistryShelf:
    """A registry's versions, each fetched when it is first asked for, and `None` if unusable."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry

    @cached_property
    def entry(self) -> ModelVersion | None:
        """The champion as the registry lists it."""
        return self.registry.aliased(CHAMPION)

    @cached_property
    def champion(self) -> StoredVersion | None:
        return self._usable(self.entry)

    @cached_property
    def previous(self) -> StoredVersion | None:
        with suppress(InputError):  # It was deleted.
            for number in self.registry.earlier_champions(self.entry) if self.entry else []:
                return self._usable(self.registry.version(str(number)))
        return None

    @cached_property
    def before_break(self) -> StoredVersion | None:
        numbers = self.registry.earlier_champions(self.entry) if self.entry else []
        with suppress(InputError):
            for number, before in pairwise(numbers):
                if self.registry.version(str(number)).tags.get(Tag.DOUBTED) == BREAK:
                    return self._usable(self.registry.version(str(before)))
        return None

    @cached_property
    def doubted(self) -> StoredVersion | None:
        entry = self.registry.aliased(CHALLENGER)
        if entry is None or Tag.DOUBTED not in entry.tags:
            return None
        is_later = self.entry is None or int(entry.version) > int(self.entry.version)
        return self._usable(entry) if is_later else None

    def _usable(self, entry: ModelVersion | None) -> StoredVersion | None:
        with suppress(Incomparable):
            return None if entry is None else self.load(entry)
        return None

    def load(self, entry: ModelVersion) -> StoredVersion:
        with ExitStack() as files:
            try:
                folder = files.enter_context(self.registry.downloaded(entry))
            except Exception:
                raise Incomparable(
                    f"The files of the champion, version {entry.version}, are gone or out of reach."
                ) from None
            stored = StoredVersion.load(int(entry.version), folder)
        stored.recipe_run = entry.tags.get(Tag.RECIPE_RUN, entry.run_id)
        if not stored.scores:
            with suppress(MlflowException, KeyError):
                stored.scores = [
                    ScoreRecord.of_run(self.registry.client.get_run(str(entry.run_id)))
                ]
        return stored
