"""A table's version: the fit to serve, checked against the scored one, with its record."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from prefect_hpo.core.tags import Tag
from prefect_hpo.data.checks.baseline import UsualFit
from prefect_hpo.data.checks.probe import guesses_of, order_of, truth_of
from prefect_hpo.data.checks.profile import Profile
from prefect_hpo.data.dummy import dummy_predictions
from prefect_hpo.data.identity import identities
from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.data.scoring import Metric
from prefect_hpo.data.splits import Rows, thinned
from prefect_hpo.engine.fingerprint import study_digest
from prefect_hpo.engine.kinds.table_fit import StoredRecipe, TableFit
from prefect_hpo.registry.bootstrap import Bootstrap, Estimate, independent_units
from prefect_hpo.registry.packaging import Lineage, save_model, save_probe
from prefect_hpo.registry.stored import BREAK, save_scored_fit
from prefect_hpo.registry.table_record import ScoreRecord, TableFiles, TableRecord

TRIED_ROWS = 50
MOST_RECORDED_ROWS = 5000
CLEARLY_WORSE = 0.995


class TableVersion:
    """A model of this `table`, from a recipe whose `scored` fit got this `holdout` score.

    `note` says why the scored fit is served, if the study asked for one on all rows.
    """

    def __init__(
        self,
        table: PreparedTable,
        scored: TableFit,
        holdout: Estimate,
        dummy_score: float,
        fold_scores: Sequence[float],
    ) -> None:
        self._plan, self._table, self._holdout = scored.recipe.plan, table, holdout
        self._scored, self._dummy_score, self._fold_scores = scored, dummy_score, fold_scores
        self.served, self.note = scored, ""
        self._order, every_row = order_of(table.dataset), np.arange(len(table.dataset))
        other_columns = None if table is self._plan.table else table.dataset
        # This process would only wait for the worker's fit, so it profiles the table meanwhile.
        with ThreadPoolExecutor(1) as aside:
            profile = aside.submit(Profile.of, table.dataset, self._order)
            larger = scored.recipe.fit(every_row, other_columns) if table.study.refits_all else None
        self._profile = profile.result()
        if larger is not None and (fault := self._fault_of(larger)):
            self.note = f"The fit on all rows {fault}, so the scored fit is the version."
        elif larger is not None:
            self.served = larger

    def _fault_of(self, larger: TableFit) -> str | None:
        if not larger.is_allowed:
            return "breaks a constraint"
        table, predictor = self._table, larger.model.predictor
        with table.study.code.running():
            score = table.metric.predictions(predictor, table.folds.split.holdout).score()
        # It has trained on these rows, so it should do at least as well on them.
        if score >= self._holdout.value - self._holdout.error(CLEARLY_WORSE):
            return None
        return f"scores only {score:.4g} on the holdout"

    @property
    def tags(self) -> dict[str, str]:
        review, tags = self._plan.review, {}
        if review.signs or len(review.left_out):
            tags[Tag.DOUBTED] = BREAK if review.signs else "rows"
        if isinstance(self._scored.recipe, StoredRecipe) and review.recipe_run:
            tags[Tag.RECIPE_RUN] = review.recipe_run
        return tags

    def save(self, folder: Path) -> None:
        served, scored = self.served, self._scored
        save_model(served.model, Lineage.of(self._table, served.rows), folder)
        save_probe(served.model.predictor, folder)
        self.table_files().save(folder)
        if scored.recipe.digest is None and served is not scored:
            save_scored_fit(scored.model, Lineage.of(self._table, scored.rows), folder)

    def example(self) -> tuple[Any, Any]:
        table, predictor = self._table, self.served.model.predictor
        tried = table.folds.split.holdout[:TRIED_ROWS]
        expected = table.metric.predictions(predictor, tried).respond("predict")
        return table.rows.iloc[tried][list(predictor.schema)], expected

    def table_files(self) -> TableFiles:
        plan, table, recipe = self._plan, self._table, self._scored.recipe
        review, data, columns = plan.review, table.dataset, sorted(table.dataset.schema)
        order, is_held_out = self._order, np.zeros(len(data), dtype=bool)
        is_held_out[table.folds.split.holdout] = True
        holdout = thinned(order[is_held_out[order]], MOST_RECORDED_ROWS)
        guesses = guesses_of(self._scored.model.predictor, data.given.iloc[holdout])
        record = TableRecord(
            data=plan.study.data.model_dump(mode="json", exclude={"source"}),
            hashed_columns=columns,
            sent_columns=list(dict.fromkeys([*data.schema, *review.sent_columns])),
            until=None if data.times is None else _newest(data.times),
            signs=review.signs,
            holds=review.holds,
            profile=self._profile,
            fit=UsualFit.of(guesses, truth_of(data, holdout)),
            scores=list(self._scores(holdout)),
            settings=study_digest(plan.fingerprint),
            recipe=recipe.digest,
        )
        hashed = plan.whole.known_rows(columns)
        assert hashed.labelled is not None
        used = np.delete(np.arange(len(hashed)), review.left_out)[order]
        known = hashed[used[~np.isin(used, review.unjudged)]]
        suspect = hashed.labelled[np.concatenate([review.left_out, review.doubted])]
        source = plan.whole.source
        waiting = source.iloc[np.delete(np.arange(len(source)), plan.whole.numbers - 1)]
        unlabelled = identities(waiting, columns) if len(waiting) else suspect[:0]
        return TableFiles(
            record, known, suspect, unlabelled, recipe.pickled() if recipe.digest else None
        )

    def _scores(self, sample: Rows) -> Iterator[ScoreRecord]:
        """The study's metric, and a plain one that any labelled rows can be scored by."""
        table, split = self._table, self._table.folds.split
        own = _recorded(table.metric.name, self._holdout, self._dummy_score, len(split.holdout))
        if table.dataset.times is not None:
            # The first folds train on too little to say how a period usually goes.
            own.worst = min(self._fold_scores[len(self._fold_scores) // 2 :], default=None)
        yield own
        predictor, name = self._scored.model.predictor, "neg_root_mean_squared_error"
        if predictor.labels is not None:
            name = "neg_log_loss" if predictor.offers("predict_proba") else "accuracy"
        if name != table.metric.name:
            metric = Metric(name, table.dataset)
            with suppress(ValueError):
                bootstrap = Bootstrap(independent_units(table.dataset, split.units, sample))
                estimate = bootstrap.estimate(metric.predictions(predictor, sample))
                dummy = dummy_predictions(metric, split.search, sample).score()
                yield _recorded(name, estimate, dummy, len(sample))


def _newest(times: Any) -> float:
    """The latest time, but for any that a slip has put far into the future."""
    early, late = np.quantile(times, [0.01, 0.99])
    return float(times[times <= late + (late - early)].max())


def _recorded(metric: str, holdout: Estimate, dummy: float, rows: int) -> ScoreRecord:
    error = holdout.standard_error
    error = error if math.isfinite(error) else abs(holdout.value - dummy)
    return ScoreRecord(metric=metric, score=holdout.value, error=error, dummy=dummy, rows=rows)
