"""The plan for an outcome search. Each trial is an island of lineages, evolved in one job."""

from typing import Any, cast

import pandas as pd
from prefect import Flow

from prefect_hpo.data.columns import find_column
from prefect_hpo.flows.outcomes import outcome_review
from prefect_hpo.flows.outcomes.outcome_result import OutcomeResult
from prefect_hpo.flows.plans.plan import Plan
from prefect_hpo.flows.plans.secret_blocks import load_secret
from prefect_hpo.flows.recovery.sameness import digest
from prefect_hpo.flows.results import SearchResult
from prefect_hpo.hpo_strategies.evolution.island import Island
from prefect_hpo.hpo_strategies.evolution.lineage import Lineage
from prefect_hpo.registry.packaging import ModelRecord
from prefect_hpo.registry.predicting import load_version, read_rows
from prefect_hpo.registry.versions import Registry
from prefect_hpo.study.dimensions import Range
from prefect_hpo.study.errors import InputError
from prefect_hpo.study.ledger import Ledger
from prefect_hpo.study.outcome import Outcome
from prefect_hpo.study.problem import Problem
from prefect_hpo.study.schema import FunctionStudy
from prefect_hpo.study.sources import describe
from prefect_hpo.study.space import Params, Space
from prefect_hpo.tasks.proposing import RealRows, propose
from prefect_hpo.tasks.reporting import WriteUp
from prefect_hpo.tracking.journal import Header
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.training.base_pool import Pool
from prefect_hpo.training.outcome.features import Features
from prefect_hpo.training.outcome.landscape import Landscape
from prefect_hpo.training.outcome.work import OutcomeWork

MOST_REFERENCE_ROWS = 50_000
ROWS_FOR_SPREADS = 300
POPULATION = 20


class OutcomePlan(Plan):
    kind = "outcome"
    sign = 1
    metric_name = "value"

    def __init__(self, study: FunctionStudy) -> None:
        settings: Outcome = study.objective
        # The snapshot holds the rows, and so has no need of an address that may hold a password.
        self.settings = settings.model_copy(update={"reference": describe(settings.source)})
        described = {key: value for key, value in self.settings if key != "reference"}
        super().__init__(study.model_copy(update={"objective": described}))
        self.options = Lineage.Options.parse(
            {"population": POPULATION, **settings.lineage}, "lineage"
        )
        if Registry(self.client, study.name).model() is not None:
            raise InputError(
                f"{study.name!r} names a study, whose history this search must stay out of. "
                "Choose another name."
            )
        registry = Registry(self.client, settings.model)
        version = registry.version(settings.version)
        model, record = load_version(registry, version)
        self.version, self.target = int(version.version), record.target
        table, real = read_rows(model, settings.source, settings.read, study.folder, load_secret)
        self.notes = []
        if len(real) > MOST_REFERENCE_ROWS:
            real = real.sample(MOST_REFERENCE_ROWS, random_state=0).sort_index()
            self.notes.append(f"The reference is a sample of {MOST_REFERENCE_ROWS:,} rows.")
        features = Features(self.settings, model.predictor.schema, model.conform, real)
        landscape = Landscape(self.settings, model.predictor, features, study.folder)
        self.real = RealRows(landscape, (real.index + 1).tolist(), _targets(table, real, record))
        self.work = make_work(self.settings, landscape, self.options, study.seed)
        self.strategy_name = "lineage"
        space = Space({"island": Range(0, settings.islands - 1, integer=True)})
        self._settle(Problem(space, starts=tuple(space.every_point())))

    def header(self) -> Header:
        header, goal = super().header(), self.settings.goal
        rows = pd.util.hash_pandas_object(self.real.landscape.features.real).to_numpy()
        inputs = {"the model's version": str(self.version), "the reference": digest(rows.tobytes())}
        update = {
            "strategy": {"name": "lineage", **self.options.model_dump(exclude={"optima"})},
            "metric": "value" if isinstance(goal, str) else "miss",
            "sign": -1 if goal == "maximize" else 1,
            "settings": header.settings | inputs,
        }
        return header.model_copy(update=update)

    def flow(self) -> Flow[..., SearchResult]:
        from prefect_hpo.flows.outcomes.outcome_flow import outcome

        return outcome

    def own_params(self, params: Params, budget: int) -> dict[str, Any]:
        return dict(params)

    def finish(self, pool: Pool, writer: RunWriter, ledger: Ledger, after: object) -> OutcomeResult:
        self.evidence.last_step = found = propose(pool, ledger, after)
        proposals = self.real.beside(found.inputs)
        writer.catch_up()
        common = self._common_fields(writer, ledger, ledger.ranked()[0])
        common.update(best_params=proposals[0]["inputs"], measures={})
        result = OutcomeResult(
            **common,
            model=self.settings.model,
            version=self.version,
            aim=outcome_review.aim(self.settings, self.target),
            proposals=proposals,
            best_real=self.real.best(),
            evaluations=found.evaluations,
            notes=self.notes + self.real.landscape.features.notes,
            cautions=outcome_review.cautions(proposals, self.settings.count, ledger),
        )
        outcome_review.log(writer, result, self.settings, self.real.landscape)
        return result

    def write_up(self, writer: RunWriter, result: SearchResult) -> WriteUp:
        return outcome_review.write_up(writer, cast(OutcomeResult, result))


def make_work(
    settings: Outcome, landscape: Landscape, options: Lineage.Options, seed: int
) -> OutcomeWork:
    real = landscape.features.real
    sample = real.sample(min(len(real), ROWS_FOR_SPREADS), random_state=0)
    island = Island(options, landscape.features.spread_sample(sample))
    return OutcomeWork(settings, landscape, island.evolve, seed)


def _targets(table: pd.DataFrame, real: pd.DataFrame, record: ModelRecord) -> pd.Series | None:
    column = find_column(record.target, table.columns)
    return None if column is None else table.loc[real.index, column]
