"""Gathers what a reviewer sees of a finished search, and logs it to the search's run."""

import io
import threading
from contextlib import suppress
from functools import cache, partial
from typing import Any

from prefect_hpo.core.ledger import Ledger
from prefect_hpo.core.text import REPORT_NAME, escape
from prefect_hpo.data.prepared import PreparedTable
from prefect_hpo.data.tables.delimited import write_csv
from prefect_hpo.registry.challenger import TableChallenger
from prefect_hpo.report import cautions, summary
from prefect_hpo.report.contents import Report, count_errors, retunes
from prefect_hpo.report.leaderboard import Leaderboard
from prefect_hpo.report.results import OutcomeResult, SearchResult
from prefect_hpo.study.outcome import OutcomeSpec
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.training.outcome.landscape import Landscape

CLEARLY_STRANGE = 1.1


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
    """A search's summary and report, whose faults never fail it. The result gets the cautions."""
    header, ledger = writer.header, writer.ledger
    report = Report(Leaderboard(header, ledger, result.best_trial), findings=result.findings)
    # Shared lists, so that the result also learns of what fails later.
    report.cautions, report.gaps = result.cautions, result.report_gaps
    report.retunes = partial(retunes, writer.client, header, writer.run_id)
    if table is not None:
        with report.part("The check for leaking columns"):
            report.cautions += cautions.leak_cautions(table.dataset, table.folds.split)
    if challenger is not None:
        metric, holdout = challenger.table.metric, challenger.holdout
        rows = challenger.table.folds.split.holdout
        report.errors = partial(count_errors, metric, challenger.predictor, rows)
        searched = -(ledger.result_of(ledger.trials[result.best_trial]).loss or 0.0)
        report.cautions += cautions.optimism_cautions(
            searched, holdout.value, holdout.interval(), challenger.dummy_score
        )
    with report.part("The check of the failed trials"):
        report.cautions += cautions.failure_cautions(ledger)
    with report.part("The check of the ranges"):
        report.cautions += cautions.edge_cautions(report.leaderboard)
    with report.part("The summary"):
        summary.fill_in(report, result, header)
    return WriteUp(summary.as_markdown(result, report), report)


def unfinished(error: BaseException, flow_run_url: str | None) -> str:
    """The summary of a search that did not finish."""
    text = f"The search did not finish. {escape(str(error) or type(error).__name__)}"
    return f"{text}\n\n[Flow run in Prefect]({flow_run_url})" if flow_run_url else text


def outcome_aim(settings: OutcomeSpec, target: str) -> str:
    """What is searched for, in words that follow "Proposals to"."""
    what = target
    if settings.label is not None:
        what = f"the probability that {what} is {settings.label}"
    if settings.curve is not None:
        what = f"the mean of {what} over {settings.curve.over}"
    what = str(_named(settings.objective) or what)
    goal = settings.goal
    return f"{goal} {what}" if isinstance(goal, str) else f"bring {what} to {goal:g}"


def outcome_cautions(proposals: list[dict[str, Any]], wanted: int, ledger: Ledger) -> list[str]:
    found = []
    if ranks := [str(n) for n, p in enumerate(proposals, 1) if p["strangeness"] > CLEARLY_STRANGE]:
        found.append(
            f"The model is extrapolating for proposal {', '.join(ranks)}: nine in ten real rows "
            "lie nearer to the rest of the data."
        )
    if len(proposals) < wanted:
        found.append(
            f"Only {len(proposals)} of {wanted} proposals were found far enough apart. Lower "
            "separation, or widen the bounds."
        )
    if errors := [each.error for each in ledger.trials.values() if each.error]:
        found.append(f"{len(errors)} of the islands failed. {errors[0].splitlines()[0]}")
    return found


def review_outcome(
    writer: RunWriter, result: OutcomeResult, settings: OutcomeSpec, landscape: Landscape
) -> WriteUp:
    """Log an outcome search's settings, values, table and picture, and give its summary."""
    from prefect_hpo.report.plots.proposals import proposals_figure

    values = {
        "best_value": result.proposals[0]["value"],
        "best_real_value": None if result.best_real is None else result.best_real["value"],
        "evaluations": result.evaluations,
    }
    given = {f"outcome.{key}": _named(each) for key, each in settings if each not in (None, [], {})}
    writer.annotate(values, given | {"model_uri": f"models:/{result.model}/{result.version}"})
    text = io.StringIO()
    write_csv(result.table(), text)
    writer.client.log_text(writer.run_id, text.getvalue(), summary.TABLE_NAME)
    searched = landscape.features.real[landscape.features.space.free]
    with proposals_figure(result.proposals, searched, landscape.known_values, result.aim) as figure:
        writer.client.log_figure(writer.run_id, figure, summary.PICTURE_NAME)
    return WriteUp(summary.outcome_as_markdown(result))


def _named(value: object) -> object:
    """A function by name, not address, since MLflow refuses a parameter that changes on resume."""
    if isinstance(value, list):
        return [_named(each) for each in value]
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value
