"""What a reviewer sees of an outcome search: its aim, cautions, table, picture and summary."""

import io
from typing import Any

from prefect_hpo.core.ledger import Ledger
from prefect_hpo.core.text import escape
from prefect_hpo.data.writing import write_csv
from prefect_hpo.report import links
from prefect_hpo.report.outcome_result import PICTURE_NAME, TABLE_NAME, OutcomeResult
from prefect_hpo.report.review import WriteUp
from prefect_hpo.study.outcome import OutcomeSpec
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.training.outcome.landscape import Landscape

CLEARLY_STRANGE = 1.1


def aim(settings: OutcomeSpec, target: str) -> str:
    what = target
    if settings.label is not None:
        what = f"the probability that {what} is {settings.label}"
    if settings.curve is not None:
        what = f"the mean of {what} over {settings.curve.over}"
    what = _named(settings.objective) or what
    goal = settings.goal
    return f"{goal} {what}" if isinstance(goal, str) else f"bring {what} to {goal:g}"


def cautions(proposals: list[dict[str, Any]], wanted: int, ledger: Ledger) -> list[str]:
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


def log(
    writer: RunWriter, result: OutcomeResult, settings: OutcomeSpec, landscape: Landscape
) -> None:
    """Log the settings, the best values, and the proposals as a table and a picture."""
    from prefect_hpo.report.plots.proposals import proposals_figure

    values = {
        "best_value": result.proposals[0]["value"],
        "best_real_value": None if result.best_real is None else result.best_real["value"],
        "evaluations": result.evaluations,
    }
    given = {f"outcome.{key}": _named(each) for key, each in settings if each not in (None, [], {})}
    writer.annotate(values, given | {"model_uri": f"models:/{result.model}/{result.version}"})
    write_csv(result.table(), text := io.StringIO())
    writer.client.log_text(writer.run_id, text.getvalue(), TABLE_NAME)
    searched = landscape.features.real[landscape.features.space.free]
    with proposals_figure(result.proposals, searched, landscape.known_values, result.aim) as figure:
        writer.client.log_figure(writer.run_id, figure, PICTURE_NAME)


def write_up(result: OutcomeResult) -> WriteUp:
    """The summary for the run pages."""
    url = result.run_url
    pages = {
        "Picture": url and links.artifact_url(url, PICTURE_NAME),
        "Table": url and links.artifact_url(url, TABLE_NAME),
        "Flow run in Prefect": result.flow_run_url,
    }
    parts = [
        " · ".join(f"[{title}]({link})" for title, link in pages.items() if link),
        *(f"**Check:** {escape(caution)}" for caution in result.cautions),
        "\n".join(f"- **{title}:** {escape(text)}" for title, text in result.facts()),
        result.side_by_side().as_markdown(),
    ]
    return WriteUp("\n\n".join(filter(None, parts)))


def _named(value: Any) -> Any:
    """A function by name, not address, since MLflow refuses a parameter that changes on resume."""
    if isinstance(value, list):
        return [_named(each) for each in value]
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value
