"""A search's winner against the champion's recipe, and the versions that come of that."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from prefect_hpo.core.errors import SearchError
from prefect_hpo.core.ledger import Ledger
from prefect_hpo.data.checks.column_signs import certain_leaks
from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.engine.candidates import Offer
from prefect_hpo.engine.kinds.table_fit import StoredRecipe, TableFit, TrialRecipe, fit_winner
from prefect_hpo.engine.kinds.table_plan import TablePlan
from prefect_hpo.engine.kinds.table_review import check_soundness
from prefect_hpo.engine.kinds.table_version import TableVersion
from prefect_hpo.registry.bootstrap import Estimate
from prefect_hpo.registry.challenger import TableChallenger, score_challenger
from prefect_hpo.registry.gate import Incomparable, News, Pairing, compare
from prefect_hpo.registry.pairing import news_for, other_job, pair_models, pair_recipes
from prefect_hpo.registry.stored import StoredVersion
from prefect_hpo.workers.pool import Pool


class BestTrial:
    """The recipe of a table's search."""

    def __init__(self, plan: TablePlan, pool: Pool, ledger: Ledger) -> None:
        self._given = plan, pool, ledger

    def fit(self) -> "Winner":
        return Winner(fit_winner(*self._given))


class Winner:
    """The best trial, fitted on the search's rows."""

    def __init__(self, fit: TableFit) -> None:
        self.fit, self.trial = fit, cast(TrialRecipe, fit.recipe).trial

    def as_challenger(self) -> "Contest":
        fit, recipe = self.fit, cast(TrialRecipe, self.fit.recipe)
        return Contest(
            fit, score_challenger(fit.model.predictor, recipe.plan.table, recipe.fold_scores)
        )


class Contest(TableChallenger):
    """The winner as a challenger that has met the champion's recipe.

    It `keeps_recipe` if that is the better one, and is then served in the winner's place.
    """

    def __init__(self, winner: TableFit, scored: TableChallenger) -> None:
        vars(self).update(vars(scored))
        self._plan, self._pool, self._winner = winner.recipe.plan, winner.recipe.pool, winner
        review = self._plan.review
        self.doubt, self.keeps_recipe = review.doubt, False
        self._chosen, self._estimate, self._pairing = winner, self.holdout, None
        if review.champion is None or review.recipe is None:
            return
        recipe = StoredRecipe(
            self._plan, self._pool, review.champion, review.recipe, review.recipe_digest
        )
        if met := self._refit(recipe, review.champion, review.news):
            theirs, self._pairing = met
            self.keeps_recipe = compare(self._pairing, self._plan.study.margin).keeps_recipe
        if self._pairing is not None and self.keeps_recipe:
            self._chosen, self._estimate = theirs, self._pairing.estimates[1]
            self.beats_dummy |= score_challenger(theirs.model.predictor, self.table).beats_dummy

    def _refit(
        self, recipe: StoredRecipe, version: int, news: News
    ) -> tuple[TableFit, Pairing] | None:
        """The recipe's fit on the same rows, and the pair's scores, unless it no longer works."""
        ours = self._chosen
        with suppress(SearchError, Incomparable, AttributeError, ValueError):
            theirs = ours if recipe.digest == ours.recipe.digest else recipe.fit(ours.rows)
            pairing = pair_recipes(
                ours.model.predictor, theirs.model.predictor, version, news, self.table
            )
            if math.isfinite(pairing.theirs.score()):
                return theirs, replace(pairing, refitted=theirs.is_allowed)
        return None

    def pair_with(self, version: int, fetch: Callable[[], Path]) -> Pairing:
        return self._known_pairing(version) or self.meet(StoredVersion.load(version, fetch()))

    def _known_pairing(self, version: int) -> Pairing | None:
        return self._pairing if self._pairing and self._pairing.version == version else None

    def meet(self, champion: StoredVersion) -> Pairing:
        """The pairing with a champion that may be another than the plan's, or have no recipe."""
        version, table = champion.version, self.table
        if pairing := self._known_pairing(version):
            return pairing
        if cause := other_job(champion, table):
            raise Incomparable(cause)
        if version != self._plan.review.champion:
            # It was crowned during the search, or MLflow was down when that began.
            for finding in check_soundness(table, champion, None).findings:
                raise Incomparable(
                    f"The data is suspect. {finding.in_words(table.dataset, table.numbers)}"
                )
            if (files := champion.table) and files.recipe:
                recipe = StoredRecipe(
                    self._plan, self._pool, version, files.recipe, files.record.recipe
                )
                if met := self._refit(recipe, version, news_for(champion, table)):
                    return replace(met[1], refitted=False)  # The version to serve is made by now.
        return pair_models(self._chosen.model.predictor, champion, table)

    def fit(self) -> TableVersion:
        """The version to register, by the better recipe."""
        return self._version(self.table, self._chosen, self._estimate)

    def _version(self, table: PreparedTable, fit: TableFit, holdout: Estimate) -> TableVersion:
        folds = cast(TrialRecipe, self._winner.recipe).fold_scores
        return TableVersion(table, fit, holdout, self.dummy_score, folds)

    def offer(self) -> Offer | None:
        """A second version, where a person may want what the gate cannot serve by itself."""
        if self.doubt:
            return None
        if offer := self._with_new_columns():
            return offer
        if not self.keeps_recipe or self._plan.review.is_same_study:
            return None
        version = self._version(self.table, self._winner, self.holdout)
        return Offer(
            version, "It is the changed study's winner, and scores below the champion's recipe."
        )

    def _with_new_columns(self) -> Offer | None:
        plan, chosen, wide = self._plan, self._chosen, self._plan.wide.dataset
        names = [name for name in plan.review.withheld if wide.features[name].nunique(False) > 1]
        new = wide.without(plan.table.dataset.schema)
        if not names or chosen.recipe.digest is None or any(certain_leaks(new, chosen.rows)):
            return None
        table, holdout = plan.table.on(wide), plan.table.folds.split.holdout
        with suppress(SearchError, Incomparable, ValueError):
            fit = chosen.recipe.fit(chosen.rows, wide)
            narrow = pair_recipes(
                chosen.model.predictor, chosen.model.predictor, 0, News(), plan.table
            )
            pairing = replace(narrow, ours=table.metric.predictions(fit.model.predictor, holdout))
            if fit.is_allowed and compare(pairing, plan.study.margin).decision == "better":
                ours, theirs = pairing.estimates
                reason = (
                    f"With the new columns it scores {ours.value:.4g} against {theirs.value:.4g}, "
                    f"but callers must send them: {', '.join(plan.review.withheld)}."
                )
                return Offer(self._version(table, fit, ours), reason)
        return None
