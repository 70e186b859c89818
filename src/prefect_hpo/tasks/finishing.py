"""The tasks after a search: refit the winner, score it on the holdout, and register it."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from prefect import task

from prefect_hpo.data.splits import Rows
from prefect_hpo.registry.challenger import Challenger, score_challenger
from prefect_hpo.registry.champion import save_scored_fit
from prefect_hpo.registry.fresh_process import FreshProcess
from prefect_hpo.registry.gate import Verdict
from prefect_hpo.registry.packaging import FittedModel, save_model
from prefect_hpo.registry.probe import save_probe
from prefect_hpo.registry.promotion import run_gate
from prefect_hpo.registry.versions import Registry
from prefect_hpo.study.errors import SearchError
from prefect_hpo.study.jobs import Result
from prefect_hpo.study.ledger import Ledger, Trial
from prefect_hpo.tasks.table import PreparedTable
from prefect_hpo.tracking.outages import time_to_upload
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.training.base_pool import Pool
from prefect_hpo.training.snapshot import kept

MOST_REFITS = 5
TRIED_ROWS = 50


class Refitted:
    """A plain class, since Prefect would walk through a dataclass's every field."""

    def __init__(self, trial: Trial, model: FittedModel, rows: Rows) -> None:
        self.trial, self.model, self.rows = trial, model, rows


class Assessed:
    def __init__(self, challenger: Challenger, scored: Refitted) -> None:
        self.challenger, self.scored = challenger, scored


class Registered:
    def __init__(self, version: int, verdict: Verdict, champion_version: int | None) -> None:
        self.version, self.verdict, self.champion_version = version, verdict, champion_version


@task(persist_result=False, task_run_name="refit")
def refit(
    pool: Pool, ledger: Ledger, rows: Rows, only: Trial | None = None, after: object = None
) -> Refitted:
    """Train the best trial on `rows`, or the next best if the larger fit breaks a constraint."""
    candidates: Sequence[Trial] = [only] if only else ledger.ranked()[:MOST_REFITS]
    for trial in candidates:
        try:
            # A resumed search must score and register the same fit, however random the model.
            pickled, measures = kept(
                pool.folder / f"refit-{trial.number}-{len(rows)}.pickle",
                partial(pool.call, "refit", ledger.schedule(trial), rows),
            )
        except SearchError as error:
            raise SearchError(f"The final fit of trial {trial.number} failed. {error}") from None
        if not ledger.problem.violation(Result(measures=measures)):
            return Refitted(trial, FittedModel.load(pickled), rows)
    found = ", ".join(f"{name} {measures[name]:.3g}" for name in ledger.problem.constraints)
    raise SearchError(
        f"The best trials met the constraints on folds, but not when trained on all their rows "
        f"({found}). Loosen the constraints, or narrow the space to smaller models."
    )


@task(persist_result=False, name="score holdout", task_run_name="score holdout")
def score_holdout(table: PreparedTable, ledger: Ledger, refitted: Refitted) -> Assessed:
    fold_scores = [-loss for loss in ledger.outcome(refitted.trial).fold_losses]
    predictor, split = refitted.model.predictor, table.folds.split
    return Assessed(
        score_challenger(
            predictor, table.metric, split, table.rows, fold_scores, table.dummy_scores
        ),
        refitted,
    )


@task(persist_result=False, task_run_name="register")
def register(
    table: PreparedTable,
    writer: RunWriter,
    fresh: FreshProcess,
    final: Refitted,
    assessed: Assessed,
    saved: Path,
) -> Registered:
    """Save the model, try it in a fresh process, make it a version and put it through the gate."""
    registry = Registry(writer.client, table.study.name)
    predictor, tried = final.model.predictor, table.folds.split.holdout[:TRIED_ROWS]
    expected = table.metric.predictions(predictor, tried).respond("predict")
    # Saved before MLflow is called, so that an outage leaves a model that works.
    if not saved.exists():
        shutil.rmtree(folder := saved.with_name("untried-model"), ignore_errors=True)
        save_model(final.model, table.lineage(final.rows), folder)
        save_probe(predictor, folder)
        if final.model is not (scored := assessed.scored).model:
            save_scored_fit(scored.model, table.lineage(scored.rows), folder)
        fresh.try_model(folder, table.rows.iloc[tried][list(predictor.schema)], expected)
        folder.rename(saved)
    writer.catch_up()
    with time_to_upload(saved):
        version = registry.register(saved, writer.run_id, writer.experiment_id)
    verdict, champion = run_gate(registry, version, assessed.challenger, table.study)
    return Registered(int(version.version), verdict, champion)
