"""Gathers what a reviewer sees of a finished search, and never fails it."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from prefect_hpo.flows.results import SearchResult, TuneResult
from prefect_hpo.flows.reviewing import summary
from prefect_hpo.flows.servers import links
from prefect_hpo.registry.challenger import Challenger
from prefect_hpo.study.text import escape
from prefect_hpo.tasks.reporting import WriteUp
from prefect_hpo.tasks.table import PreparedTable
from prefect_hpo.tracking.report.contents import Report
from prefect_hpo.tracking.report.edges import edge_cautions
from prefect_hpo.tracking.report.failures import failure_cautions
from prefect_hpo.tracking.report.holdout import count_errors
from prefect_hpo.tracking.report.leaks import leak_cautions
from prefect_hpo.tracking.report.optimism import optimism_cautions
from prefect_hpo.tracking.report.retunes import retunes
from prefect_hpo.tracking.report.standings import Standings
from prefect_hpo.tracking.run_writer import RunWriter


@dataclass
class Evidence:
    """What a plan leaves for the review. `last_step` is a task's result, for the DAG's edge."""

    last_step: object = None
    table: PreparedTable | None = None
    challenger: Challenger | None = None


@cache
def load_plotting() -> None:
    """Import Matplotlib in the background, while this process only waits for others to start."""

    def load() -> None:
        with suppress(Exception):  # The report's own import will fail again, and say so.
            from prefect_hpo.tracking.report.page import warm_up

            warm_up()

    threading.Thread(target=load, name="load-plotting", daemon=True).start()


def review(writer: RunWriter, result: SearchResult, evidence: Evidence) -> WriteUp:
    """Also gives the result its links and cautions."""
    header, ledger = writer.header, writer.ledger
    report = Report(Standings(header, ledger, result.best_trial), findings=result.findings)
    # Shared lists, so that the result also learns of what fails later.
    report.cautions, report.gaps = result.cautions, result.report_gaps
    with report.part("The links"):
        result.run_url = links.run_url(writer.tracking_uri, writer.experiment_id, writer.run_id)
        result.flow_run_url = links.flow_run_url(writer.flow_run_id)
    report.retunes = partial(retunes, writer.client, header, writer.run_id)
    if (held := evidence.challenger) is not None:
        report.errors = partial(count_errors, held.metric, held.predictor, held.split.holdout)
    _add_cautions(report, result, evidence)
    with report.part("The summary"):
        report.headline, report.lead = summary.headline(result)
        report.scores = summary.scores(result, header)
        report.facts = summary.facts(result, ledger, header)
    return WriteUp(summary.as_markdown(result, report), report)


def _add_cautions(report: Report, result: SearchResult, evidence: Evidence) -> None:
    if (table := evidence.table) is not None:
        with report.part("The check for leaking columns"):
            report.cautions += leak_cautions(table.dataset, table.folds.split)
    if isinstance(result, TuneResult) and result.holdout_score is not None:
        report.cautions += optimism_cautions(
            result.cv_score, result.holdout_score, result.holdout_interval, result.dummy_score or 0
        )
    with report.part("The check of the failed trials"):
        report.cautions += failure_cautions(report.standings.ledger)
    with report.part("The check of the ranges"):
        report.cautions += edge_cautions(report.standings)


def unfinished(writer: RunWriter, error: BaseException) -> WriteUp:
    text = f"The search did not finish. {escape(str(error) or type(error).__name__)}"
    url = links.flow_run_url(writer.flow_run_id)
    return WriteUp(f"{text}\n\n[Flow run in Prefect]({url})" if url else text)
