"""What a search learns from the registry before it starts, such as whether its table is sound."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.core.text import counted
from prefect_hpo.data.checks.baseline import Baseline
from prefect_hpo.data.checks.findings import Finding, Sign, rows_in_words
from prefect_hpo.data.checks.soundness import Soundness, assess
from prefect_hpo.data.portable.columns import find_column
from prefect_hpo.data.prepared import CheckedTable
from prefect_hpo.data.scoring import resolve_metric
from prefect_hpo.data.splits import Rows
from prefect_hpo.engine.fingerprint import study_digest
from prefect_hpo.registry.gate import News
from prefect_hpo.registry.pairing import new_inputs, news_for, other_job
from prefect_hpo.registry.stored import Shelf, StoredVersion
from prefect_hpo.registry.watching import Health, cannot_serve, check_health

MOST_FINDINGS_TOLD = 3


def _no_rows() -> Rows:
    return np.arange(0)


@dataclass(frozen=True)
class Review:
    """A table as the `champion` of this version sees it. Rows are positions among labelled ones.

    The `findings` make it suspect, and those that were `outlasted` are real change. `doubted` are
    the rows of either, and `unjudged` and `left_out` are as in `Soundness`. Columns are `withheld`
    if callers may not send them. `recipe` is the champion's, if it can do today's job.
    """

    champion: int | None = None
    findings: list[str] = field(default_factory=list)
    outlasted: list[str] = field(default_factory=list)
    signs: list[Sign] = field(default_factory=list)
    holds: int = 0
    doubted: Rows = field(default_factory=_no_rows)
    unjudged: Rows = field(default_factory=_no_rows)
    left_out: Rows = field(default_factory=_no_rows)
    withheld: list[str] = field(default_factory=list)
    sent_columns: list[str] = field(default_factory=list)
    news: News = field(default_factory=News)
    health: Health | None = None
    is_same_study: bool = False
    recipe: bytes | None = None
    recipe_digest: str | None = None
    recipe_run: str | None = None

    def as_plain(self) -> dict[str, Any]:
        """The review for a snapshot, which holds no class of this package."""
        return {**vars(self), "news": vars(self.news), "health": self.health and vars(self.health)}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Review":
        health = plain["health"] and Health(**plain["health"])
        return cls(**{**plain, "news": News(**plain["news"]), "health": health})

    @property
    def doubt(self) -> str | None:
        """The reason to hold, for people."""
        if not self.findings:
            return None
        remedy = "Once the data is repaired, run the study again."
        if self.health and self.health.degraded:
            return f"{self.health.reason} {remedy}"
        told = [*self.findings[:MOST_FINDINGS_TOLD]]
        if more := len(self.findings) - len(told):
            told.append(f"There is more in {counted(more, 'other finding')}.")
        return f"The data is suspect. {' '.join(told)} {remedy}"

    @property
    def shows_drift(self) -> bool:
        return bool(self.outlasted or (self.health and self.health.degraded))

    def applied_to(self, whole: CheckedTable) -> tuple[CheckedTable, CheckedTable]:
        """The table to search on, and the same rows with any columns that are withheld."""
        wide, notes = whole, [*whole.notes]
        if len(self.left_out):
            wide = whole.without_rows(self.left_out)
            where = rows_in_words(self.left_out, whole.dataset, whole.numbers)
            notes.append(f"Left out {where}, which the checks doubt. A corrected row returns.")
        if self.outlasted:
            notes.append(f"A change has lasted, and is taken to be real. {self.outlasted[0]}")
        if self.withheld:
            notes.append(
                f"Left out new columns, which callers may not send: {', '.join(self.withheld)}."
            )
        return replace(_without(wide, self.withheld), notes=notes), wide


def review_table(
    table: CheckedTable, source: pd.DataFrame, shelf: Shelf, settings: Mapping[str, str]
) -> Review:
    """Check a table by the study's versions. `source` also has its rows without a label."""
    champion = shelf.champion
    if champion is None:
        return _described(table, check_soundness(table, None, shelf))
    record = champion.table.record if champion.table else None
    is_same_study = record is not None and record.settings == study_digest(settings)
    withheld = _withheld(table, champion, is_same_study)
    table = _without(table, withheld)
    soundness = check_soundness(table, champion, shelf)
    review = replace(
        _described(table, soundness),
        champion=champion.version,
        withheld=withheld,
        sent_columns=list(record.sent_columns if record else champion.inputs),
        is_same_study=is_same_study,
    )
    if unusable := [each.evidence for each in soundness.findings if each.sign == "missing_column"]:
        return replace(review, health=cannot_serve(champion.version, " and ".join(unusable)))
    if soundness.findings or other_job(champion, table):
        reason = "A score on this table would say nothing of the champion."
        return replace(review, health=Health(champion.version, "unknown", reason))
    study, source = table.study, source.reset_index(drop=True)
    if len(soundness.left_out):
        source = source.drop(index=table.numbers[soundness.left_out] - 1)
    health = check_health(champion, source, resolve_metric(study.metric, study.code))
    has_shifted = bool(soundness.outlasted) or (health.degraded and not health.drift)
    return replace(
        review,
        news=replace(news_for(champion, table, soundness.left_out), has_shifted=has_shifted),
        health=health,
        recipe=champion.table.recipe if champion.table else None,
        recipe_digest=record.recipe if record else None,
        recipe_run=champion.recipe_run,
    )


def check_soundness(
    table: CheckedTable, champion: StoredVersion | None, shelf: Shelf | None
) -> Soundness:
    def baseline(version: StoredVersion | None) -> Baseline | None:
        return version.baseline(table) if version and version.has_target_of(table) else None

    doubted = cache(lambda: baseline(shelf.doubted if shelf else None))
    names = ("previous", "before_break") if shelf else ()
    earlier = filter(None, (baseline(getattr(shelf, name)) for name in names))
    return assess(table, baseline(champion), doubted, earlier)


def _described(table: CheckedTable, soundness: Soundness) -> Review:
    def in_words(findings: list[Finding]) -> list[str]:
        return [each.in_words(table.dataset, table.numbers) for each in findings]

    found = [*soundness.findings, *soundness.outlasted]
    rows = np.concatenate([_no_rows(), *(each.rows for each in found)])
    return Review(
        findings=in_words(soundness.findings),
        outlasted=in_words(soundness.outlasted),
        signs=[each.sign for each in found],
        doubted=np.setdiff1d(rows, soundness.unjudged),
        holds=soundness.holds,
        unjudged=soundness.unjudged,
        left_out=soundness.left_out,
    )


def _withheld(table: CheckedTable, champion: StoredVersion, is_same_study: bool) -> list[str]:
    """New columns, unless they may stand in for lost ones, or the user's own code may name them."""
    new, names = new_inputs(champion, table), table.rows.columns
    names_columns = any(model.encoding == "raw" for model in table.models.models.values())
    has_lost = any(find_column(name, names) is None for name in champion.inputs)
    is_needed = has_lost or len(new) == len(table.dataset.schema)
    is_needed |= not champion.has_target_of(table) or (names_columns and not is_same_study)
    return [] if is_needed else new


def _without(table: CheckedTable, columns: Collection[str]) -> CheckedTable:
    return table.on(table.dataset.without(columns)) if columns else table
