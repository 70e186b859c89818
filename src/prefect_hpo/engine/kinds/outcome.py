"""The search for good inputs of a registered model."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

from prefect_hpo.core.errors import InputError
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Range, Space
from prefect_hpo.data.portable.columns import find_column
from prefect_hpo.engine.fingerprint import digest
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.kinds.kind import Finished, Kind, Searched
from prefect_hpo.engine.plan import Plan, stopping_rules
from prefect_hpo.hpo_strategies.evolution.lineage import Island, Lineage
from prefect_hpo.registry.saved_model import SavedModel
from prefect_hpo.registry.versions import Registry
from prefect_hpo.report.results import OutcomeResult
from prefect_hpo.report.review import outcome_aim, outcome_cautions, review_outcome
from prefect_hpo.study.outcome import OutcomeSpec, OutcomeStudy
from prefect_hpo.training.outcome.features import Features
from prefect_hpo.training.outcome.landscape import Landscape
from prefect_hpo.training.outcome.work import OutcomeWork, RealRows

MOST_REFERENCE_ROWS = 50_000
ROWS_FOR_SPREADS = 300
POPULATION = 20


@dataclass(frozen=True, kw_only=True)
class OutcomePlan(Plan):
    """A plan with the real rows, and with the `version` of the model that predicts `target`."""

    work: OutcomeWork
    real: RealRows
    version: int
    target: str
    notes: list[str]

    @property
    def title(self) -> str:
        return self.study.kind


class OutcomeKind(Kind):
    """An outcome search: islands of lineages, whose optima are then refined into proposals."""

    def plan(self, study: OutcomeStudy, inputs: Inputs) -> OutcomePlan:
        # The work holds the rows, and so has no need of an address that may hold a password.
        settings = study.without_addresses().objective
        options = Lineage.Options.parse({"population": POPULATION, **settings.lineage}, "lineage")
        if Registry(inputs.client(), study.name).model() is not None:
            raise InputError(
                f"{study.name!r} names a study, whose history this search must stay out of. "
                "Choose another name."
            )
        registry = Registry(inputs.client(), settings.model)
        version = inputs.once("version", lambda: str(registry.version(settings.version).version))
        model = SavedModel.of(registry, registry.version(version))
        texts = [name for name, entry in model.predictor.schema.items() if entry["kind"] == "text"]
        table = inputs.rows(study.objective.source, settings.read, texts)
        try:
            real, notes = model.predictor.conform(table), []
        except ValueError as error:
            raise InputError(str(error)) from None
        if len(real) > MOST_REFERENCE_ROWS:
            real = real.sample(MOST_REFERENCE_ROWS, random_state=0).sort_index()
            notes.append(f"The reference is a sample of {MOST_REFERENCE_ROWS:,} rows.")
        features = Features(settings, model.predictor.schema, real)
        landscape = Landscape(settings, model.predictor, features, study.code)
        column = find_column(model.record.target, table.columns)
        targets = None if column is None else table.loc[real.index, column]
        unplaced = {key: value for key, value in settings if key != "reference"}
        trials, limits = stopping_rules(study, 1)
        space = Space({"island": Range(0, settings.islands - 1, integer=True)})
        return OutcomePlan(
            study=study,
            problem=Problem(space, trials=trials, starts=tuple(space.every_point())),
            work=make_work(settings, landscape, options, study.seed),
            limits=limits,
            fingerprint={
                **inputs.fingerprint(study.model_copy(update={"objective": unplaced})),
                "the model's version": version,
                "the reference": digest(pd.util.hash_pandas_object(features.real).values.tobytes()),
            },
            record={
                "strategy": {"name": "lineage", **options.model_dump(exclude={"optima"})},
                "metric": "value" if isinstance(settings.goal, str) else "miss",
                "sign": -1 if settings.goal == "maximize" else 1,
            },
            real=RealRows(landscape, (real.index + 1).tolist(), targets),
            version=int(version),
            target=model.record.target,
            notes=notes + features.notes,
        )

    def finish(self, plan: OutcomePlan, searched: Searched) -> Finished:
        settings, ledger = plan.work.settings, searched.ledger
        islands = [ledger.result_of(each) for each in ledger.ranked()]
        optima = [optimum for each in islands for optimum in each.details["optima"]]
        refine = partial(searched.pool.call, lambda work: work.propose(optima))
        inputs, evaluations = found = searched.steps.propose(refine, searched.last_round)
        with plan.study.code.running():
            proposals, best_real = plan.real.beside(inputs), plan.real.best()
        searched.writer.catch_up()
        common = searched.result_fields(ledger.ranked()[0])
        common.update(best_params=proposals[0]["inputs"], measures={})
        result = OutcomeResult(
            **common,
            model=settings.model,
            version=plan.version,
            aim=outcome_aim(settings, plan.target),
            proposals=proposals,
            best_real=best_real,
            evaluations=evaluations + int(sum(each.measures["evaluations"] for each in islands)),
            notes=plan.notes,
            cautions=outcome_cautions(proposals, settings.count, ledger),
        )
        write_up = review_outcome(searched.writer, result, settings, plan.real.landscape)
        return Finished(result, write_up, found)


def make_work(
    settings: OutcomeSpec, landscape: Landscape, options: Lineage.Options, seed: int
) -> OutcomeWork:
    real = landscape.features.real
    sample = real.sample(min(len(real), ROWS_FOR_SPREADS), random_state=0)
    island = Island(options, landscape.features.spread_sample(sample))
    return OutcomeWork(settings, landscape, island.evolve, seed)
