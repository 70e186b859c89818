"""A result in words, for the terminal, the run pages and the head of the report."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, singledispatch
from typing import TYPE_CHECKING

from prefect_hpo.core.text import REPORT_NAME, Table, counted, escape, pairs, shorten
from prefect_hpo.report import links, results
from prefect_hpo.study.settings import in_words

if TYPE_CHECKING:
    from prefect_hpo.report.contents import Report
    from prefect_hpo.tracking.journal import Header

Rows = list[tuple[str, str]]
TABLE_NAME, PICTURE_NAME = "proposals.csv", "proposals.png"
LONGEST_FACT = 1000
MOST_FRONT_TRIALS = 20
_STOPS = {
    "trials": "the trial budget was used",
    "exhausted": "nothing was left to try",
    "left": "the flow's own loop ended",
    "timeout": "time ran out",
    "patience": "the score stopped improving",
    "settled": "gains on earlier winners were within noise (`short_retunes: false` searches on)",
    "held": "the data is suspect, so the search was not spent on it",
    "target": "the target was reached",
}


@dataclass(frozen=True)
class Wording:
    """What one kind of result says of itself, as titled lines.

    The terminal shows `opening`, `winner`, `verdict` and `notes`, below any `table`. The pages
    lead with `headline`, `lead` and `scores` in place of `opening` and `verdict`.
    """

    headline: str = ""
    lead: str = ""
    table: Table | None = None
    opening: Rows = field(default_factory=list)
    winner: Rows = field(default_factory=list)
    verdict: Rows = field(default_factory=list)
    notes: Rows = field(default_factory=list)
    commands: Rows = field(default_factory=list)
    scores: Callable[[int], Table | None] = lambda holdout_rows: None
    artifact: str = REPORT_NAME


@singledispatch
def wording(result: results.SearchResult) -> Wording:
    raise NotImplementedError(type(result).__name__)


@wording.register
def _of_function(result: results.MinimizeResult) -> Wording:
    return Wording(
        headline=f"Best value {result.best_value:.6g}, in trial {result.best_trial}",
        opening=[_trials(result), ("Best value", f"{result.best_value:.6g}")],
        winner=[("Best parameters", _params(result)), *_runners_up(result)],
    )


@wording.register
def _of_skip(result: results.SkippedResult) -> Wording:
    return Wording(
        verdict=[("Decision", str(result.decision)), ("Why", result.reason), *_health(result)]
    )


@wording.register
def _of_outcome(result: results.OutcomeResult) -> Wording:
    islands = counted(result.trials["complete"], "island")
    cut = "; time ran out" if result.stopped_by == "timeout" else ""
    rows = [
        ("Aim", f"{result.aim}, by version {result.version} of {result.model}"),
        ("Search", f"{result.evaluations:,} evaluations on {islands}{cut}"),
    ]
    if result.best_real is not None:
        rows.append(("Best real row", "{value:.5g}, in row {row}".format(**result.best_real)))
    rows += [("Note", note) for note in result.notes]
    return Wording(table=result.side_by_side(), opening=rows, artifact=PICTURE_NAME)


@wording.register
def _of_table(result: results.TuneResult) -> Wording:
    winner = [
        ("Best model", f"{result.best_model} with {_params(result)}"),
        ("Search score", f"{result.cv_score:.5g} {result.metric}, by cross-validation"),
    ]
    if outer := result.nested_scores:
        spread = f"{len(outer)} outer folds, from {_span((min(outer), max(outer)))}"
        optimism = f"the search score's optimism is {result.optimism:+.3g}"
        winner.append(("Nested score", f"{result.nested_score:.5g} over {spread}; {optimism}"))
    name, commands = shlex.quote(result.name), []
    if result.version is not None and result.champion_version is not None:
        commands.append(("Predict", f"prefect-hpo predict {name} TABLE"))
    if result.version is not None and not result.promoted:
        commands.append(("Promote anyway", f"prefect-hpo promote {name} {result.version}"))
    if result.offered_version is not None:
        commands.append(("Take the offer", f"prefect-hpo promote {name} {result.offered_version}"))
    return Wording(
        headline=_decision(result).capitalize() if result.decision else "Not registered",
        lead=result.reason,
        opening=[_trials(result)],
        winner=winner + _runners_up(result),
        verdict=_verdict(result),
        notes=[
            *_health(result),
            *(("Note", note) for note in (*result.notes, result.defaults_note) if note),
        ],
        commands=commands,
        scores=partial(_scores, result),
    )


def as_text(result: results.SearchResult) -> str:
    """The summary for the terminal."""
    words, url = wording(result), result.run_url
    if not result.report_gaps:
        # In a narrow window MLflow puts a run's description out of sight; the report opens on it.
        url = links.artifact_url(url, words.artifact)
    review = url or result.tracking_uri
    if links.needs_ui_command(result.tracking_uri):
        review = "prefect-hpo ui" + (f", then {url}" if url else "")
    rows = [*words.opening, *words.winner, *words.verdict, *words.notes]
    rows += [("Check", caution) for caution in result.cautions]
    rows += [("Report", gap) for gap in result.report_gaps]
    rows += [("Review", review), *words.commands]
    above = [*aligned([words.table.columns, *words.table.rows]), ""] if words.table else []
    return "\n".join([*above, *aligned(rows)])


def aligned(rows: Sequence[Sequence[str]], gap: str = "  ") -> list[str]:
    """A line for each row, with every column but the last padded to its widest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [gap.join([*map(str.ljust, row[:-1], widths), row[-1]]) for row in rows]


def fill_in(report: "Report", result: results.SearchResult, header: "Header") -> None:
    """Give the report its headline, its scores, and the facts that those leave unsaid."""
    words, data = wording(result), header.data
    report.headline, report.lead, rows = words.headline, words.lead, list(words.winner)
    if data is not None:
        report.scores = words.scores(data.holdout_rows)
        split = f"{counted(header.folds, 'fold')}, and {data.holdout_rows:,} rows held out"
        task = f"{data.task} target {data.target!r}"
        rows.append(("Data", f"{data.rows:,} rows from {data.source}; {task}; {split}"))
    spent = sum(each.seconds for each in report.leaderboard.ledger.results.values())
    cost = in_words(spent) if spent >= 10 else f"{spent:.2g}s"
    rows += [_trials(result), ("Cost", f"{cost} in trials, on {counted(header.workers, 'worker')}")]
    report.facts = [(title, shorten(text, LONGEST_FACT)) for title, text in rows + words.notes]


def as_markdown(result: results.SearchResult, report: "Report") -> str:
    """The summary for the run pages."""
    pages = {
        "Report with plots": links.artifact_url(result.run_url, REPORT_NAME),
        "Run in MLflow": result.run_url,
    }
    # MLflow folds all but the first lines away, so those say whether there is more to see.
    alert = f" {counted(len(report.cautions), 'thing')} to check." if report.cautions else ""
    head = f"**{escape(report.headline)}.{alert}** {escape(report.lead)}"
    scores = report.scores.as_markdown(gutter="&emsp;") if report.scores else ""
    return "\n\n".join(filter(None, [head, _markdown(result, pages, report.facts, scores)]))


def outcome_as_markdown(result: results.OutcomeResult) -> str:
    """An outcome search's summary for the run pages."""
    files = {"Picture": PICTURE_NAME, "Table": TABLE_NAME}
    pages = {title: links.artifact_url(result.run_url, name) for title, name in files.items()}
    body = _markdown(result, pages, wording(result).opening)
    return f"{body}\n\n{result.side_by_side().as_markdown()}"


def _markdown(
    result: results.SearchResult, pages: dict[str, str | None], facts: Rows, scores: str = ""
) -> str:
    """Links, cautions, scores and facts. Links come first, since MLflow cuts a long text short."""
    pages = pages | {"Flow run in Prefect": result.flow_run_url}
    parts = [
        " · ".join(f"[{title}]({url})" for title, url in pages.items() if url),
        *(f"**Check:** {escape(caution)}" for caution in result.cautions),
        scores,
        "\n".join(f"- **{title}:** {escape(text)}" for title, text in facts),
    ]
    return "\n\n".join(filter(None, parts))


def _span(interval: tuple[float, float] | None, form: str = ".5g") -> str:
    return f"{interval[0]:{form}} to {interval[1]:{form}}" if interval else ""


def _trials(result: results.SearchResult) -> tuple[str, str]:
    counts = ", ".join(f"{count} {state}" for state, count in result.trials.items() if count)
    stop = _STOPS.get(result.stopped_by, result.stopped_by)
    return "Trials", f"{counts} in {in_words(result.seconds)}; {stop}"


def _params(result: results.SearchResult) -> str:
    return pairs(result.best_params) or "its defaults"


def _runners_up(result: results.SearchResult) -> Rows:
    rows = [("Measures", pairs(result.measures))] if result.measures else []
    if front := [str(point["trial"]) for point in result.pareto_front]:
        rest = len(front[MOST_FRONT_TRIALS:])
        more = f" and {rest} more" if rest else ""
        rows.append(("Pareto front", f"trials {', '.join(front[:MOST_FRONT_TRIALS])}{more}"))
    for rank, each in enumerate(result.alternatives, 1):
        score = f"{each.get('score', each.get('value')):.5g} in trial {each['trial']}"
        rows.append((f"Alternative {rank}", f"{score}, with {pairs(each['params'])}"))
    return rows


def _decision(result: results.TuneResult) -> str:
    if result.decision == "rejected" and result.offered_version is not None:
        return f"rejected: version {result.offered_version} is offered in its place"
    alias = "champion" if result.promoted else "challenger"
    return f"{result.decision}: version {result.version} is the {alias}"


def _verdict(result: results.TuneResult) -> Rows:
    def with_interval(value: float, interval: tuple[float, float] | None, form: str) -> str:
        spread = f" (95% interval {_span(interval, form)})" if interval else ""
        return f"{value:{form}}{spread}"

    rows = []
    if result.holdout_score is not None:
        score = with_interval(result.holdout_score, result.holdout_interval, ".5g")
        rows.append(("Holdout score", score))
    for rival in result.rivals:
        lead = with_interval(rival["lead"], rival["lead_interval"], "+.3g")
        rows.append((f"Against {rival['name']}", f"{lead}, from {rival['score']:.5g}"))
    if result.decision is not None:
        rows.append(("Decision", _decision(result)))
    return [*rows, ("Why" if result.decision else "Not registered", result.reason)]


def _health(result: results.TuneResult) -> Rows:
    health = result.health
    return (
        [("Before this run", health["reason"])] if health and health["state"] != "unknown" else []
    )


def _scores(result: results.TuneResult, holdout_rows: int) -> Table | None:
    """The winner and its rivals on the holdout. Each lead is over the rows on its own line."""
    ours, dummy, count = result.holdout_score, result.dummy_score, f"{holdout_rows:,}"
    if ours is None:
        return None
    rows = [["This search", f"{ours:.5g}", _span(result.holdout_interval), "", "", count]]
    for each in result.rivals:
        score = f"{each['score']:.5g}", _span(each["interval"])
        lead = f"{each['lead']:+.3g}", _span(each["lead_interval"], "+.3g")
        rows.append([each["name"].capitalize(), *score, *lead, f"{each['rows']:,}"])
    if dummy is not None:
        rows.append(["Dummy", f"{dummy:.5g}", "", f"{ours - dummy:+.3g}", "", count])
    lead_columns = "This search's lead", "95% interval"
    return Table(["On the holdout", result.metric, "95% interval", *lead_columns, "Rows"], rows)
