"""The plan for tuning a model on a prepared table. Nothing here reads or writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Params
from prefect_hpo.data.identity import fingerprint
from prefect_hpo.data.prepared import CheckedTable, PreparedTable
from prefect_hpo.data.splits import Rows
from prefect_hpo.engine.fingerprint import COLUMNS, FOLDS, digest
from prefect_hpo.engine.kinds.table_review import Review
from prefect_hpo.engine.plan import Plan, stopping_rules
from prefect_hpo.engine.warm_start import WarmStart, for_models, settling_trials, wear_after
from prefect_hpo.hpo_strategies.catalog import checked_spec, method_of, needs_of
from prefect_hpo.study.models import ModelChoice, with_space
from prefect_hpo.study.schema import Study
from prefect_hpo.study.sources import describe
from prefect_hpo.study.space_spec import complete_start, space_of_starts
from prefect_hpo.tracking.history import PastSearch
from prefect_hpo.tracking.journal import DataRecord
from prefect_hpo.training.race_work import prepare_races
from prefect_hpo.training.resources import choose_resource
from prefect_hpo.training.table_work import TableWork

PRESET_GRACE_SECONDS = 1800.0
LEAST_THREADED_CELLS = 1_000_000
# Sizes that a trained network's weights fix, though they are ranges.
_STRUCTURAL_RANGES = ("max_bins", "n_components")


@dataclass(frozen=True, kw_only=True)
class TablePlan(Plan):
    """A plan with its table. That is the `whole` one less what its `review` left out.

    The `wide` table has the same rows, and the withheld columns too.
    """

    study: Study
    work: TableWork
    table: PreparedTable
    whole: CheckedTable
    wide: CheckedTable
    review: Review

    @property
    def final_rows(self) -> Rows:
        """The rows of the last fit."""
        uses_all = self.registers and self.study.refits_all
        return np.arange(len(self.table.dataset)) if uses_all else self.table.folds.split.search


@dataclass(frozen=True)
class Reviewed:
    """A table after its review, as in `TablePlan`."""

    table: PreparedTable
    whole: CheckedTable
    wide: CheckedTable
    review: Review


@dataclass(frozen=True)
class Posed:
    """A table's problem, short of its starting points, and the work that solves it."""

    problem: Problem
    work: TableWork
    usual_trials: int | None = None


def pose_fits(study: Study, table: PreparedTable) -> Posed:
    """The problem of fitting the study's models as they are, whole or in steps."""
    needs, folds = needs_of(study.strategy), table.folds
    if needs.repeated_folds and not folds.can_repeat:
        name = checked_spec(study.strategy)["name"]
        raise InputError(f"{name} reshuffles the folds, so cv must be a number.")
    models = table.models
    if method_of(study.strategy).starts_only:
        models = _around_starts(study, models)
    resource, growth = choose_resource(needs, study.budget, models, folds)
    count = growth.parameter if growth else None
    if count:
        fixed = [replace(each, space=each.space.without(count)) for each in models.models.values()]
        models = ModelChoice(fixed)
    # A Pipeline's steps before the one that trains in steps are fitted only once.
    last_step = (count or "").rpartition("__")[0]
    structural = models.space.kinds().union(
        name
        for name in models.space.dimensions
        if name.endswith(_STRUCTURAL_RANGES) or not name.startswith(last_step)
    )
    problem = Problem(models.space, resource=resource, folds=folds.count, structural=structural)
    if needs.races:
        races, guidance = prepare_races(table.metric, folds, models, study.measures)
        return Posed(replace(problem, guidance=guidance), races)
    return Posed(problem, TableWork(table.metric, folds, models, resource, growth, study.measures))


def plan_table(
    study: Study,
    reviewed: Reviewed,
    posed: Posed,
    settings: Mapping[str, str],
    history: Sequence[PastSearch],
    *,
    is_forced: bool = False,
) -> TablePlan:
    """The plan, which tries the user's starts, then earlier winners, then each preset's defaults.

    `settings` has the digests of the study's settings, and `history` the searches to start from.
    """
    table, review = reviewed.table, reviewed.review
    dataset, hashes, models = table.dataset, table.row_hashes, posed.work.models
    digests = {
        **settings,
        COLUMNS: digest(sorted(reviewed.wide.dataset.schema)),
        FOLDS: digest([fingerprint(hashes[scored]) for _, scored in table.folds]),
    }
    trials, limits = stopping_rules(study, -1, posed.usual_trials)
    is_held = bool(review.findings) and review.champion is not None
    wear = wear_after(history, review.news.share)
    is_due = is_forced or review.shows_drift or wear > 1
    settling = (
        None if is_due and not is_held else settling_trials(study, digests, len(dataset), history)
    )
    # Scores on suspect data would mislead.
    history = [search for at, search in enumerate(history) if not (at and search.header.is_held)]
    problem = replace(posed.problem, trials=trials, starts=_own_starts(study, posed.work))
    warm = WarmStart(models.space, partial(for_models, models))
    problem = warm.applied_to(problem, history, is_short=bool(settling))
    # A short retune follows a full search, which has tried the defaults.
    defaults = () if settling else _default_starts(study, models)
    # A second worker's first trial is chosen to be quick, and may be far worse.
    awaits_first = bool(needs_of(study.strategy).races and defaults and not problem.starts)
    limits = replace(limits, settling=settling, awaits_first=awaits_first, is_held=is_held)
    are_presets = all(model.preset for model in table.models.models.values())
    return TablePlan(
        study=study,
        **vars(reviewed),
        problem=replace(problem, starts=(*problem.starts, *defaults)),
        work=posed.work,
        # A preset never hangs, so a slow first trial is worth waiting for.
        limits=replace(limits, grace=PRESET_GRACE_SECONDS) if are_presets else limits,
        fingerprint=digests,
        metric=table.metric.name,
        sign=-1,
        data=DataRecord(
            source=describe(study.data.source),
            target=dataset.target.name,
            task=dataset.target.task,
            rows=len(dataset),
            holdout_rows=len(table.folds.split.holdout),
            fingerprint=fingerprint(hashes),
            identity_columns=table.identity_columns,
        ),
        record={
            "models": list(models.models),
            "count_parameter": posed.work.count_parameter,
            "wear": wear,
        },
        registers=study.registers,
        # Threads gain little on a small table, and on a busy machine lose many times that.
        threads=int(are_presets and dataset.features.size < LEAST_THREADED_CELLS),
        quiet=True,
    )


def _around_starts(study: Study, choice: ModelChoice) -> ModelChoice:
    """The models, where each that has no space of the user's gets one that holds its starts."""
    named, models = [choice.named_in(start) for start in study.start], []
    for model in choice.models.values():
        if model.has_default_space or not model.space.dimensions:
            own = [params for owner, params in named if owner is model]
            model = with_space(model, space_of_starts(own, model.estimator.get_params()))
        models.append(model)
    return ModelChoice(models)


def _own_starts(study: Study, work: TableWork) -> tuple[Params, ...]:
    starts, is_literal = [], method_of(study.strategy).starts_only
    for start in study.start:
        model, own = work.models.named_in(start)
        own.pop(work.count_parameter or "", None)
        # They are in `best_params`, which users pass on as a starting point.
        fixed = {*model.settled, *["batch_size"] * bool(model.preset)} - set(model.space.dimensions)
        own = {name: value for name, value in own.items() if name not in fixed}
        defaults = model.estimator.get_params() if is_literal else model.defaults
        starts.append(work.models.qualify(model, complete_start(model.space, own, defaults)))
    return tuple(starts)


def _default_starts(study: Study, models: ModelChoice) -> tuple[Params, ...]:
    is_bounded = method_of(study.strategy).bounded
    return tuple(
        models.qualify(model, model.space.adapt(model.defaults))
        for model in models.models.values()
        if (model.has_default_space and not is_bounded) or not (model.space.free or study.start)
    )
