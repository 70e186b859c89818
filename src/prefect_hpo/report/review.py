"""Gathers what a reviewer sees of a finished search, and never fails it."""

import threading
from contextlib import suppress
from functools import cache, partial

from prefect_hpo.core.text import REPORT_NAME, escape
from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.registry.challenger import TableChallenger
from prefect_hpo.report import summary
from prefect_hpo.report.contents import Report
from prefect_hpo.report.edges import edge_cautions
from prefect_hpo.report.failures import failure_cautions
from prefect_hpo.report.holdout import count_errors
from prefect_hpo.report.leaks import leak_cautions
from prefect_hpo.report.optimism import optimism_cautions
from prefect_hpo.report.results import SearchResult
from prefect_hpo.report.retunes import retunes
from prefect_hpo.report.standings import Standings
from prefect_hpo.tracking.run_writer import RunWriter


class WriteUp:
    """A summary in Markdown and, for most searches, a report. Prefect does not look inside."""

    def __init__(self, summary: str, report: Report | None = None) -> None:
        self.summary, self.report = summary, report

    def log(self, writer: RunWriter) -> str:
        """Log the report, and close the MLflow run. Gives the summary with the findings."""
        text, findings = self.summary, {}
        if self.report is not None:
            with self.report.part("The report"):
                from prefect_hpo.report.page import as_html

                writer.client.log_text(writer.run_id, as_html(self.report), REPORT_NAME)
            text = "\n\n".join([text, *map(escape, self.report.gaps)])
            findings = dict(self.report.findings)
        writer.close(text, findings)
        sections = (f"### {escape(title)}\n\n{found}" for title, found in findings.items())
        return "\n\n".join([text, *sections])


@cache
def load_plotting() -> None:
    """Import Matplotlib in the background, while this process only waits for others to start."""

    def load() -> None:
        with suppress(Exception):  # The report's own import will fail again, and say so.
            from prefect_hpo.report.page import warm_up

            warm_up()

    threading.Thread(target=load, name="load-plotting", daemon=True).start()


def review(
    writer: RunWriter,
    result: SearchResult,
    table: PreparedTable | None = None,
    challenger: TableChallenger | None = None,
) -> WriteUp:
    """A finished search's summary and report. The result gets its cautions too."""
    header, ledger = writer.header, writer.ledger
    report = Report(Standings(header, ledger, result.best_trial), findings=result.findings)
    # Shared lists, so that the result also learns of what fails later.
    report.cautions, report.gaps = result.cautions, result.report_gaps
    report.retunes = partial(retunes, writer.client, header, writer.run_id)
    if table is not None:
        with report.part("The check for leaking columns"):
            report.cautions += leak_cautions(table.dataset, table.folds.split)
    if challenger is not None:
        metric, holdout = challenger.table.metric, challenger.holdout
        rows = challenger.table.folds.split.holdout
        report.errors = partial(count_errors, metric, challenger.predictor, rows)
        searched = -(ledger.result_of(ledger.trials[result.best_trial]).loss or 0.0)
        report.cautions += optimism_cautions(
            searched, holdout.value, holdout.interval(), challenger.dummy_score
        )
    with report.part("The check of the failed trials"):
        report.cautions += failure_cautions(ledger)
    with report.part("The check of the ranges"):
        report.cautions += edge_cautions(report.standings)
    with report.part("The summary"):
        summary.fill_in(report, result, header)
    return WriteUp(summary.as_markdown(result, report), report)


def unfinished(error: BaseException, flow_run_url: str | None) -> str:
    """The summary of a search that did not finish."""
    text = f"The search did not finish. {escape(str(error) or type(error).__name__)}"
    return f"{text}\n\n[Flow run in Prefect]({flow_run_url})" if flow_run_url else text
