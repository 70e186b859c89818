"""The plan for tuning a model on a table."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from prefect_hpo import tasks
from prefect_hpo.data.identity import fingerprint
from prefect_hpo.data.reading import read_table
from prefect_hpo.flows.head_start import spares
from prefect_hpo.flows.plans import warm_start
from prefect_hpo.flows.plans.defaults import DefaultsFit
from prefect_hpo.flows.plans.earlier_identity import UNREAD_NOTE, earlier_identity
from prefect_hpo.flows.plans.plan import Plan
from prefect_hpo.flows.plans.provenance import study_digest
from prefect_hpo.flows.plans.secret_blocks import load_secret
from prefect_hpo.flows.recovery.sameness import FOLDS, digest
from prefect_hpo.flows.results import TuneResult
from prefect_hpo.flows.reviewing.review import Evidence
from prefect_hpo.flows.scheduling.changes import remember_rows
from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.registry.versions import Registry
from prefect_hpo.study.errors import InputError, SearchError, unknown
from prefect_hpo.study.ledger import Ledger
from prefect_hpo.study.models import ModelChoice, with_space
from prefect_hpo.study.problem import Problem
from prefect_hpo.study.schema import Study
from prefect_hpo.study.sources import describe
from prefect_hpo.study.space import Params
from prefect_hpo.study.starts import complete_start, space_of_starts
from prefect_hpo.tasks.table import PreparedTable
from prefect_hpo.tracking.attempts import schedule_tag
from prefect_hpo.tracking.journal import DataRecord, Header
from prefect_hpo.tracking.outages import unless_down
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.training.base_pool import Pool
from prefect_hpo.training.guidance import prepare_races
from prefect_hpo.training.measures import MEASURES
from prefect_hpo.training.resources import choose_resource
from prefect_hpo.training.table_work import TableWork

REHEARSAL_SECONDS = 10.0
PRESET_GRACE_SECONDS = 1800.0
LEAST_THREADED_CELLS = 1_000_000
# Sizes that a trained network's weights fix, though they are ranges.
_STRUCTURAL_RANGES = ("max_bins", "n_components")


class TablePlan(Plan):
    kind = "table"
    sign = -1
    study: Study
    work: TableWork
    nested_scores: Sequence[float] = ()
    _identity_is_sure = True

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        for name in (measures := tuple(dict.fromkeys([*study.objectives, *study.constraints]))):
            if name not in MEASURES:
                raise unknown("objective or constraint", name, MEASURES)
        data = study.data
        unparsed = [*data.drop, *filter(None, [data.id, data.group])]
        rows = read_table(
            data.source, data.read, folder=study.folder, as_text=unparsed, secret=load_secret
        )
        self.table = table = PreparedTable(self._for_table(study), rows, self._earlier_identity)
        if not self._identity_is_sure:
            table.notes.append(UNREAD_NOTE)
        self.metric_name = table.metric.name
        self.digest = study_digest(study, list(table.dataset.schema))
        if all(model.preset for model in table.models.models.values()):
            # A preset never hangs, so a slow first trial is worth waiting for.
            self.limits = replace(self.limits, grace=PRESET_GRACE_SECONDS)
            # Threads gain little on a small table, and on a busy machine lose many times that.
            self.threads = int(table.dataset.features.size < LEAST_THREADED_CELLS)
        self._settle(self._with_starts(self._pose(measures)))

    def _for_table(self, study: Study) -> Study:
        return study

    def _pose(self, measures: tuple[str, ...]) -> Problem:
        """Set the models and the work, and give the problem short of its starting points."""
        study, table = self.study, self.table
        if self.needs == "folds" and not table.folds.can_repeat:
            raise InputError(f"{self.strategy_name} reshuffles the folds, so cv must be a number.")
        models = self._manual_models() if self.strategy_name == "manual" else table.models
        resource, growth = choose_resource(self.needs, study.budget, models, table.folds)
        self._count = growth.parameter if growth else None
        if self._count:
            models = ModelChoice(
                [replace(m, space=m.space.without(self._count)) for m in models.models.values()]
            )
        self.models = models
        self.work = TableWork(table.metric, table.folds, models, resource, growth, measures)
        structural = models.space.kinds().union(
            n for n in models.space.dimensions if n.endswith(_STRUCTURAL_RANGES) or self._in_head(n)
        )
        problem = Problem(
            models.space, resource=resource, folds=table.folds.count, structural=structural
        )
        if self.needs == "races":
            self.work, guidance = prepare_races(table.metric, table.folds, models, measures)
            problem = replace(problem, guidance=guidance)
        return problem

    def _in_head(self, name: str) -> bool:
        """Whether a parameter belongs to a Pipeline's step before the one that trains in steps."""
        return self._count is not None and not name.startswith(self._count.rpartition("__")[0])

    def _earlier_identity(self) -> list[str]:
        columns, self._identity_is_sure = earlier_identity(
            self.client, self.study.name, self.history
        )
        return columns

    def _manual_models(self) -> ModelChoice:
        """With no space of the user's, a manual search may set any parameter to anything."""
        choice, models = self.table.models, []
        named = [choice.named_in(start) for start in self.study.start]
        for model in choice.models.values():
            if model.has_default_space or not model.space.dimensions:
                own = [params for owner, params in named if owner is model]
                defaults = model.estimator.get_params()
                model = with_space(model, space_of_starts(own, defaults))
            models.append(model)
        return ModelChoice(models)

    def _with_starts(self, problem: Problem) -> Problem:
        """The user's starting points, then earlier winners, then each preset's defaults."""
        models, starts = self.models, []
        for start in self.study.start:
            model, own = models.named_in(start)
            own.pop(self._count or "", None)
            defaults = (
                model.defaults if self.strategy_name != "manual" else model.estimator.get_params()
            )
            starts.append(models.qualify(model, complete_start(model.space, own, defaults)))
        problem = replace(problem, starts=tuple(starts))
        if self.study.warm_start and not self.is_bounded:
            registry = Registry(self.client, self.study.name)
            led = partial(warm_start.champion_first, registry, self.history)
            searches = unless_down(self.client, led, self.history)
            rows = len(self.table.dataset)
            settling = warm_start.settling_trials(self.study, self.digest, rows, searches)
            self.limits = replace(self.limits, settling=settling)
            warm = warm_start.WarmStart(models.space, partial(warm_start.for_models, models))
            problem = warm.applied_to(problem, searches, self.trials, is_short=bool(settling))
            if settling:
                return problem  # The full search has tried the defaults.
        defaults_first = [
            models.qualify(model, model.space.adapt(model.defaults))
            for model in models.models.values()
            if (model.has_default_space and not self.is_bounded)
            or not (model.space.free or self.study.start)
        ]
        if self.needs == "races" and defaults_first and not problem.starts:
            # A second worker's first trial is chosen to be quick, and may be far worse.
            self.limits = replace(self.limits, awaits_first=True)
        return replace(problem, starts=(*problem.starts, *defaults_first))

    def header(self) -> Header:
        table = self.table
        hashes = table.row_hashes
        record = DataRecord(
            source=describe(self.study.data.source),
            target=table.dataset.target.name,
            task=table.dataset.target.task,
            rows=len(table.dataset),
            holdout_rows=len(table.folds.split.holdout),
            fingerprint=fingerprint(hashes),
            identity_columns=table.identity_columns,
        )
        added = {"models": list(self.models.models), "count_parameter": self._count, "data": record}
        header = super().header()
        header.settings[FOLDS] = digest([fingerprint(hashes[scored]) for _, scored in table.folds])
        header.identity_is_sure = self._identity_is_sure
        return header.model_copy(update={**added, "study_digest": self.digest})

    def prepare(self, pool: Pool, resources: ExitStack) -> None:
        if not self.study.registers:
            return
        started = spares().fresh
        self._fresh = resources.enter_context(started.pop() if started else FreshProcess())
        for model in self.models.models.values():
            if model.preset is not None and model.has_default_space:
                continue
            params = self.models.qualify(model, model.space.adapt(model.defaults))
            limit = min(self.limits.trial_timeout or REHEARSAL_SECONDS, REHEARSAL_SECONDS)
            try:
                cause = pool.call("why_unsaveable", params, limit=limit)
            except SearchError:
                continue  # A fit that hangs or crashes is the search's to deal with.
            if cause is not None:
                raise InputError(
                    f"The model {model.name} cannot be saved once fitted ({cause}). Keep open "
                    "files, locks, connections and generators out of its attributes."
                )

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        own = self.models.pick(params)[1]
        return {**own, self._count: budget} if self._count else own

    def finish(self, pool: Pool, writer: RunWriter, ledger: Ledger, after: object) -> TuneResult:
        table, split = self.table, self.table.folds.split
        best = ledger.ranked()[0]
        outcome: dict[str, Any] = {}
        self.evidence = Evidence(table=table)
        own = self.own_params(best.params, self.problem.resource.high)
        searched = max(trial.ended for trial in ledger.closed)
        defaults = DefaultsFit(table, pool, self.models.pick(best.params)[0], own, searched)
        if len(split.holdout):
            if self.problem.workers > 1:
                defaults.start()
            refitted = tasks.refit(pool, ledger, split.search, after=after)
            assessed = tasks.score_holdout(table, ledger, refitted)
            best, challenger = refitted.trial, assessed.challenger
            self.evidence = Evidence(assessed, table, challenger)
            outcome = {
                "holdout_score": challenger.holdout.value,
                "holdout_interval": challenger.holdout.interval(),
                "dummy_score": challenger.dummy_score,
            }
        if self.study.registers:
            if self.study.refits_all:
                refitted = tasks.refit(pool, ledger, np.arange(len(table.dataset)), best, assessed)
            defaults.start()  # A lone worker is idle from here on.
            registered = tasks.register(
                table, writer, self._fresh, refitted, assessed, pool.folder / "model"
            )
            self.evidence.last_step = registered
            outcome |= {
                "version": registered.version,
                "model_uri": f"models:/{self.study.name}/{registered.version}",
                "champion_version": registered.champion_version,
                "champion_score": registered.verdict.champion_score,
                "decision": registered.verdict.decision,
                "promoted": registered.verdict.promotes,
                "reason": registered.verdict.reason,
                "rivals": [registered.verdict.rival] if registered.verdict.rival else [],
            }
        writer.catch_up()
        remember_rows(self.client, writer.run_id, table.row_hashes)
        writer.annotate(tags=schedule_tag(self.study))
        result = TuneResult(
            **self._common_fields(writer, ledger, best),
            **outcome,
            metric=self.metric_name,
            task=table.dataset.target.task,
            rows=len(table.dataset),
            best_model=self.models.pick(best.params)[0].name,
            cv_score=-(ledger.outcome(best).loss or 0.0),
            notes=table.notes,
        )
        result.add_nested(self.nested_scores)
        if len(split.holdout):
            defaults.add_to(result, challenger)
        low, high = result.holdout_interval or (None, None)
        scores = ("cv_score", "holdout_score", "dummy_score", "default_score", "champion_score")
        writer.annotate(
            {name: getattr(result, name) for name in (*scores, "nested_score", "optimism")}
            | {"holdout_low": low, "holdout_high": high},
            tags={
                f"hpo.{name}": getattr(result, name) for name in ("decision", "reason", "version")
            },
        )
        return result
