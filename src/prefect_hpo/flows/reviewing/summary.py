"""A result in words, for the terminal, the run pages and the head of the report."""

import shlex
from typing import TYPE_CHECKING

from prefect_hpo.flows.outcomes.outcome_result import PICTURE_NAME, OutcomeResult
from prefect_hpo.flows.results import MinimizeResult, SearchResult, SkippedResult, TuneResult
from prefect_hpo.flows.servers import links
from prefect_hpo.study.durations import in_words
from prefect_hpo.study.text import REPORT_NAME, Table, counted, escape, pairs, shorten

if TYPE_CHECKING:
    from prefect_hpo.study.ledger import Ledger
    from prefect_hpo.tracking.journal import Header
    from prefect_hpo.tracking.report.contents import Report

Rows = list[tuple[str, str]]
LONGEST_FACT = 1000
MOST_FRONT_TRIALS = 20
_STOPS = {
    "trials": "the trial budget was used",
    "exhausted": "nothing was left to try",
    "left": "the flow's own loop ended",
    "timeout": "time ran out",
    "patience": "the score stopped improving",
    "settled": "gains on earlier winners were within noise (`short_retunes: false` searches on)",
    "target": "the target was reached",
}


def _span(interval: tuple[float, float] | None, form: str = ".5g") -> str:
    return f"{interval[0]:{form}} to {interval[1]:{form}}" if interval else ""


def _trials(result: SearchResult) -> tuple[str, str]:
    counts = ", ".join(f"{count} {state}" for state, count in result.trials.items() if count)
    stop = _STOPS.get(result.stopped_by, result.stopped_by)
    return "Trials", f"{counts} in {in_words(result.seconds)}; {stop}"


def _winner(result: SearchResult) -> Rows:
    params = pairs(result.best_params) or "its defaults"
    rows = [("Best parameters", params)]
    if isinstance(result, TuneResult):
        rows = [
            ("Best model", f"{result.best_model} with {params}"),
            ("Search score", f"{result.cv_score:.5g} {result.metric}, by cross-validation"),
        ]
        if outer := result.nested_scores:
            spread = f"{len(outer)} outer folds, from {_span((min(outer), max(outer)))}"
            optimism = f"the search score's optimism is {result.optimism:+.3g}"
            rows.append(("Nested score", f"{result.nested_score:.5g} over {spread}; {optimism}"))
    if result.measures:
        rows.append(("Measures", pairs(result.measures)))
    if front := [str(point["trial"]) for point in result.pareto_front]:
        more = f" and {rest} more" if (rest := len(front[MOST_FRONT_TRIALS:])) else ""
        rows.append(("Pareto front", f"trials {', '.join(front[:MOST_FRONT_TRIALS])}{more}"))
    for rank, each in enumerate(result.alternatives, 1):
        score = f"{each.get('score', each.get('value')):.5g} in trial {each['trial']}"
        rows.append((f"Alternative {rank}", f"{score}, with {pairs(each['params'])}"))
    return rows


def _decision(result: TuneResult) -> str:
    alias = "champion" if result.promoted else "challenger"
    return f"{result.decision}: version {result.version} is the {alias}"


def _outcome(result: TuneResult) -> Rows:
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
    rows.append(("Why" if result.decision else "Not registered", result.reason))
    return rows + _notes(result)


def _notes(result: TuneResult) -> Rows:
    return [("Note", note) for note in (*result.notes, result.defaults_note) if note]


def _next_steps(result: SearchResult) -> Rows:
    url, is_outcome = result.run_url, isinstance(result, OutcomeResult)
    if url and not result.report_gaps:
        # In a narrow window MLflow puts a run's description out of sight; the report opens on it.
        url = links.artifact_url(url, PICTURE_NAME if is_outcome else REPORT_NAME)
    review = url or result.tracking_uri
    if links.needs_ui_command(result.tracking_uri):
        review = "prefect-hpo ui" + (f", then {url}" if url else "")
    rows = [("Review", review)]
    if isinstance(result, TuneResult) and result.version is not None:
        name = shlex.quote(result.name)
        if result.champion_version is not None:
            rows.append(("Predict", f"prefect-hpo predict {name} TABLE"))
        if not result.promoted:
            rows.append(("Promote anyway", f"prefect-hpo promote {name} {result.version}"))
    return rows


def as_text(result: SearchResult) -> str:
    if isinstance(result, SkippedResult):
        rows = [("Decision", "skipped"), ("Why", result.reason)]
    elif isinstance(result, OutcomeResult):
        rows = result.facts() + [("Check", caution) for caution in result.cautions]
    else:
        rows = [_trials(result)]
        if isinstance(result, MinimizeResult):
            rows.append(("Best value", f"{result.best_value:.6g}"))
        rows += _winner(result) + (_outcome(result) if isinstance(result, TuneResult) else [])
        rows += [("Check", caution) for caution in result.cautions]
        rows += [("Report", gap) for gap in result.report_gaps]
    rows += _next_steps(result)
    width = max(len(title) for title, _ in rows)
    table = f"{result.aligned()}\n\n" if isinstance(result, OutcomeResult) else ""
    return table + "\n".join(f"{title:<{width}}  {text}" for title, text in rows)


def headline(result: SearchResult) -> tuple[str, str]:
    """What came of the search, and why."""
    if isinstance(result, MinimizeResult):
        return f"Best value {result.best_value:.6g}, in trial {result.best_trial}", ""
    assert isinstance(result, TuneResult)
    return _decision(result).capitalize() if result.decision else "Not registered", result.reason


def scores(result: SearchResult, header: "Header") -> Table | None:
    """The winner and its rivals on the holdout. Each lead is over the rows on its own line."""
    if not isinstance(result, TuneResult) or result.holdout_score is None or header.data is None:
        return None
    count = f"{header.data.holdout_rows:,}"
    rows = [["This search", f"{result.holdout_score:.5g}", _span(result.holdout_interval), "", ""]]
    rows[0].append(count)
    for each in result.rivals:
        score = f"{each['score']:.5g}", _span(each["interval"])
        lead = f"{each['lead']:+.3g}", _span(each["lead_interval"], "+.3g")
        rows.append([each["name"].capitalize(), *score, *lead, f"{each['rows']:,}"])
    if (dummy := result.dummy_score) is not None:
        rows.append(
            ["Dummy", f"{dummy:.5g}", "", f"{result.holdout_score - dummy:+.3g}", "", count]
        )
    columns = [
        "On the holdout",
        result.metric,
        "95% interval",
        "This search's lead",
        "95% interval",
    ]
    return Table([*columns, "Rows"], rows)


def facts(result: SearchResult, ledger: "Ledger", header: "Header") -> Rows:
    """All that the headline and the scores leave unsaid."""
    rows = _winner(result)
    if (data := header.data) is not None:
        split = f"{counted(header.folds, 'fold')}, and {data.holdout_rows:,} rows held out"
        task = f"{data.task} target {data.target!r}"
        rows.append(("Data", f"{data.rows:,} rows from {data.source}; {task}; {split}"))
    spent = sum(each.seconds for each in ledger.results.values())
    cost = in_words(spent) if spent >= 10 else f"{spent:.2g}s"
    rows += [_trials(result), ("Cost", f"{cost} in trials, on {counted(header.workers, 'worker')}")]
    if isinstance(result, TuneResult):
        rows += _notes(result)
    return [(title, shorten(text, LONGEST_FACT)) for title, text in rows]


def as_markdown(result: SearchResult, report: "Report") -> str:
    """The links come early, since MLflow cuts a long description short."""
    pages = {
        "Report with plots": result.run_url and links.artifact_url(result.run_url, REPORT_NAME),
        "Run in MLflow": result.run_url,
        "Flow run in Prefect": result.flow_run_url,
    }
    # MLflow folds all but the first lines away, so those say whether there is more to see.
    alert = f" {counted(len(report.cautions), 'thing')} to check." if report.cautions else ""
    parts = [
        f"**{escape(report.headline)}.{alert}** {escape(report.lead)}",
        " · ".join(f"[{title}]({url})" for title, url in pages.items() if url),
        *(f"**Check:** {escape(caution)}" for caution in report.cautions),
        report.scores.as_markdown(gutter="&emsp;") if report.scores else "",
        "\n".join(f"- **{title}:** {escape(text)}" for title, text in report.facts),
    ]
    return "\n\n".join(filter(None, parts))
