"""The search for a table's best model, which is scored on a holdout and registered."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, cast

import pandas as pd

from prefect_hpo.core.errors import InputError, SearchError, SuspectTableError, unknown
from prefect_hpo.core.space import Params
from prefect_hpo.core.tags import Tag
from prefect_hpo.data.portable.columns import find_columns
from prefect_hpo.data.prepared import CheckedTable, PreparedTable, check_table, split_table
from prefect_hpo.data.serials import serial_columns, with_serials_as_dates
from prefect_hpo.data.splits import Folds
from prefect_hpo.engine.candidates import Registered, Registrar
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.kinds.kind import Finished, Kind, Searched
from prefect_hpo.engine.kinds.table_contest import BestTrial, Contest
from prefect_hpo.engine.kinds.table_defaults import DefaultsFit
from prefect_hpo.engine.kinds.table_plan import Posed, Reviewed, TablePlan, plan_table, pose_fits
from prefect_hpo.engine.kinds.table_review import Review, review_table
from prefect_hpo.engine.kinds.table_skip import remember_rows, too_little_change
from prefect_hpo.hpo_strategies.catalog import method_of
from prefect_hpo.registry.challenger import TableChallenger
from prefect_hpo.report.results import TuneResult
from prefect_hpo.report.review import review
from prefect_hpo.study.schema import Study
from prefect_hpo.tracking.history import schedule_tag
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.tracking.store import unless_down
from prefect_hpo.training.fitting import batch_size
from prefect_hpo.training.table_work import MEASURES
from prefect_hpo.workers.pool import Pool

REHEARSAL_SECONDS = 10.0
UNREAD_NOTE = (
    "Earlier searches could not be read from MLflow, so this one may lack its warm start and have "
    "another holdout. The gate still compares only on rows that neither model trained on."
)
_LOGGED_SCORES = (
    *("cv_score", "holdout_score", "dummy_score", "default_score", "champion_score"),
    *("nested_score", "optimism"),
)


class TableKind(Kind):
    """A table's search. A subclass may train the models in another way, and add to the result."""

    def plan(self, study: Study, inputs: Inputs) -> TablePlan:
        for name in study.measures:
            if name not in MEASURES:
                raise unknown("objective or constraint", name, MEASURES)
        rows = inputs.table(study.data)
        rows = with_serials_as_dates(
            rows, inputs.once("dates", lambda: _dates_due(study, rows, inputs))
        )
        whole = check_table(self.with_own_models(study), rows, inputs.spellings)
        identity = inputs.once("identity", inputs.earlier_identity)
        if not identity["is_sure"]:
            whole = replace(whole, notes=[*whole.notes, UNREAD_NOTE])
        settings = inputs.fingerprint(study)
        with study.code.running():
            found = Review.from_plain(
                inputs.once("review", lambda: _review(whole, rows, inputs, settings).as_plain())
            )
            checked, wide = found.applied_to(whole)
            table = _split(checked, identity["columns"], inputs, found)
        if not table.folds.can_repeat:
            inputs.once("folds", lambda: list(table.folds))
        posed, reviewed = self.pose(study, table), Reviewed(table, whole, wide, found)
        is_warm = study.warm_start and not method_of(study.strategy).bounded
        history = inputs.champion_first() if is_warm else []
        plan = plan_table(study, reviewed, posed, settings, history, is_forced=inputs.is_forced)
        return replace(plan, record={**plan.record, "identity_is_sure": identity["is_sure"]})

    def with_own_models(self, study: Study) -> Study:
        """The study whose models and spaces the table is checked against."""
        return study

    def pose(self, study: Study, table: PreparedTable) -> Posed:
        return pose_fits(study, table)

    def check(self, plan: TablePlan, pool: Pool) -> None:
        """Refuse a model that could be searched for hours, and then not be saved."""
        models = plan.work.models
        limit = min(plan.limits.trial_timeout or REHEARSAL_SECONDS, REHEARSAL_SECONDS)
        for model in models.models.values():
            if not plan.registers or (model.preset and model.has_default_space):
                continue
            params = models.qualify(model, model.space.adapt(model.defaults))
            if cause := _why_unsaveable(pool, params, limit):
                raise InputError(
                    f"The model {model.name} cannot be saved once fitted ({cause}). Keep open "
                    "files, locks, connections and generators out of its attributes."
                )

    def reason_to_skip(self, plan: TablePlan, inputs: Inputs) -> str | None:
        return too_little_change(plan, inputs)

    def inner_searches(self, plan: TablePlan, inputs: Inputs) -> Iterator[Inputs]:
        """One for each outer fold, on the same rows. History has seen those, so they get none."""
        study, table = plan.study, plan.table
        if study.nested is None:
            return
        changes = {"registers": False, "warm_start": False, "nested": None}
        inner = study.model_copy(update={"name": f"{study.name}-nested", **changes})
        same = {
            key: plan.inputs[key]
            for key in ("rows", "spellings", "dates", "identity")
            if key in plan.inputs
        }
        for fold in Folds(table.dataset, table.folds.split, study.nested, study.seed):
            yield Inputs(inner, inputs.client, saved={**same, "outer_fold": fold})

    def finish(self, plan: TablePlan, searched: Searched) -> Finished:
        """Refit, score on the holdout and register, as far as the study asks for them."""
        table, steps, pool, ledger = plan.table, searched.steps, searched.pool, searched.ledger
        best, last_step = ledger.ranked()[0], searched.last_round
        model = plan.work.models.pick(best.params)[0]
        params = plan.work.own_params(best.params, plan.problem.resource.high)
        defaults = DefaultsFit(table, pool, model, params, max(t.ended for t in ledger.closed))
        challenger, fields, notes = None, {}, [*table.notes]
        if len(table.folds.split.holdout):
            if plan.problem.workers > 1:
                defaults.start()
            winner = steps.refit(BestTrial(plan, pool, ledger), last_step)
            with plan.study.code.running():
                last_step = challenger = cast(Contest, steps.score_holdout(winner))
            best, fields = winner.trial, _holdout_fields(challenger)
            if plan.registers:
                version = (
                    steps.refit(challenger, challenger)
                    if plan.study.refits_all
                    else challenger.fit()
                )
                notes += filter(None, [version.note])
                defaults.start()  # A lone worker is idle from here on.
                assert searched.fresh is not None
                folder = searched.folder.model
                registrar = Registrar(plan.study, searched.writer, searched.fresh, folder)
                with plan.study.code.running():
                    last_step = registered = steps.register(registrar, version, challenger)
                    if offer := challenger.offer():
                        fields["offered_version"] = number = registrar.offer(offer, registered)
                        notes.append(f"Version {number} is offered too. {offer.reason}")
                fields |= _registry_fields(plan.study, registered)
                fields["kept_recipe"] = challenger.keeps_recipe
        searched.writer.catch_up()
        result = TuneResult(
            **searched.result_fields(best),
            **fields,
            metric=plan.metric,
            task=table.dataset.target.task,
            rows=len(table.dataset),
            best_model=plan.work.models.pick(best.params)[0].name,
            cv_score=-(ledger.result_of(best).loss or 0.0),
            notes=notes,
            suspect=plan.review.findings,
            health=asdict(plan.review.health) if plan.review.health else None,
        )
        result.add_nested(plan.inputs.get("nested_scores", ()))
        if challenger is not None:
            defaults.add_to(result, challenger)
        self.add_to(result, plan, searched)
        _log(result, plan, searched.writer)
        return Finished(result, review(searched.writer, result, table, challenger), last_step)

    def add_to(self, result: TuneResult, plan: TablePlan, searched: Searched) -> None:
        """Add what only this way of training finds."""
        preset = plan.work.models.models[str(result.best_model)].preset
        if preset and preset.has_batches:
            result.best_params.setdefault("batch_size", batch_size(len(plan.final_rows)))


def _dates_due(study: Study, rows: pd.DataFrame, inputs: Inputs) -> list[str]:
    """The columns of serial numbers where the study or its champion expects dates."""
    if not (serials := serial_columns(rows)):
        return []
    has_spans = isinstance(study.data.gap, str) or isinstance(study.holdout, str)
    due = [study.data.time] if study.data.time and has_spans else []
    if study.registers and (
        champion := unless_down(inputs.client(), lambda: inputs.shelf.champion, None)
    ):
        due += [name for name, entry in champion.inputs.items() if entry["kind"] == "date"]
    return [name for name in find_columns(due, serials) if name]


def _review(
    table: CheckedTable, source: pd.DataFrame, inputs: Inputs, settings: Mapping[str, str]
) -> Review:
    """In an outage there is none, and the gate checks the table."""
    if not table.study.registers:
        return Review()
    return unless_down(
        inputs.client(), lambda: review_table(table, source, inputs.shelf, settings), Review()
    )


def _split(
    table: CheckedTable, identity: list[str], inputs: Inputs, found: Review
) -> PreparedTable:
    try:
        return split_table(
            table, identity, inputs.saved.get("outer_fold"), inputs.saved.get("folds")
        )
    except InputError:
        if found.doubt and found.champion:
            raise SuspectTableError(found.doubt, found.findings) from None
        raise


def _why_unsaveable(pool: Pool, params: Params, limit: float) -> str | None:
    with suppress(SearchError):  # A fit that hangs or crashes is the search's to deal with.
        return cast(str | None, pool.call(lambda work: work.why_unsaveable(params), limit))
    return None


def _holdout_fields(challenger: TableChallenger) -> dict[str, Any]:
    return {
        "holdout_score": challenger.holdout.value,
        "holdout_interval": challenger.holdout.interval(),
        "dummy_score": challenger.dummy_score,
    }


def _registry_fields(study: Study, registered: Registered) -> dict[str, Any]:
    verdict = registered.verdict
    return {
        "version": registered.version,
        "model_uri": f"models:/{study.name}/{registered.version}",
        "champion_version": registered.champion_version,
        "champion_score": verdict.champion_score,
        "decision": verdict.decision,
        "promoted": verdict.promotes,
        "reason": verdict.reason,
        "rivals": [verdict.rival] if verdict.rival else [],
    }


def _log(result: TuneResult, plan: TablePlan, writer: RunWriter) -> None:
    remember_rows(writer.client, writer.run_id, plan.table.row_hashes)
    low, high = result.holdout_interval or (None, None)
    scores = {name: getattr(result, name) for name in _LOGGED_SCORES}
    tags = {Tag.DECISION: result.decision, Tag.REASON: result.reason, Tag.VERSION: result.version}
    tags |= {Tag.SUSPECT: "true"} if result.suspect else {}
    scores |= {"holdout_low": low, "holdout_high": high}
    writer.annotate(scores, tags=tags | schedule_tag(plan.study))
