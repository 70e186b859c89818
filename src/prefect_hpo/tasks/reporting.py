"""The last task of a search: its report, and its summary on the run pages."""

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact

from prefect_hpo.study.text import REPORT_NAME, artifact_key, escape
from prefect_hpo.tracking.report.contents import Report
from prefect_hpo.tracking.run_writer import RunWriter


class WriteUp:
    """A summary in Markdown, and for a finished search its report. Prefect does not look inside."""

    def __init__(self, summary: str, report: Report | None = None) -> None:
        self.summary, self.report = summary, report


@task(persist_result=False, task_run_name="report")
def report(
    writer: RunWriter, write_up: WriteUp, after: object = None, *, in_prefect: bool = True
) -> None:
    """Log the HTML report, close the MLflow run with the summary, and show that in Prefect too."""
    summary, findings = write_up.summary, {}
    if (contents := write_up.report) is not None:
        with contents.part("The report"):
            from prefect_hpo.tracking.report.page import as_html

            writer.client.log_text(writer.run_id, as_html(contents), REPORT_NAME)
        for gap in contents.gaps:
            get_run_logger().warning("%s", gap)
            summary += f"\n\n{escape(gap)}"
        findings = dict(contents.findings)
    writer.close(summary, findings)
    if not in_prefect:
        return
    sections = [summary, *(f"### {escape(title)}\n\n{text}" for title, text in findings.items())]
    key, headline = artifact_key(writer.header.name, "summary"), summary.partition("\n")[0]
    try:
        create_markdown_artifact("\n\n".join(sections), key, headline)
    except Exception as error:
        get_run_logger().warning("The summary is only in MLflow (%s).", type(error).__name__)
