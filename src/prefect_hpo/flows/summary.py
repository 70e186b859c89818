"""A result in words, for the terminal and for the run pages."""

import re
import shlex

from prefect_hpo.flows.results import MinimizeResult, SearchResult, SkippedResult, TuneResult
from prefect_hpo.study.dimensions import label
from prefect_hpo.study.durations import in_words

_STOPS = {
    "trials": "the trial budget was used",
    "exhausted": "nothing was left to try",
    "timeout": "time ran out",
    "patience": "the score stopped improving",
    "settled": "gains on earlier winners were within noise (`short_retunes: false` searches on)",
    "target": "the target was reached",
}


def _pairs(values: dict[str, object]) -> str:
    shown = {k: f"{v:.4g}" if isinstance(v, float) else label(v) for k, v in values.items()}
    return ", ".join(f"{name}={value}" for name, value in shown.items())


def facts(result: SearchResult) -> list[tuple[str, str]]:
    if isinstance(result, SkippedResult):
        return [("Decision", "skipped"), ("Why", result.reason)]
    counts = ", ".join(f"{count} {state}" for state, count in result.trials.items() if count)
    stop = _STOPS.get(result.stopped_by, result.stopped_by)
    rows = [("Trials", f"{counts} in {in_words(result.seconds)}; {stop}")]
    params = _pairs(result.best_params) or "its defaults"
    if isinstance(result, MinimizeResult):
        rows += [("Best value", f"{result.best_value:.6g}"), ("Best parameters", params)]
    if isinstance(result, TuneResult):
        rows += [("Best model", f"{result.best_model} with {params}"), *_scores(result)]
    if result.measures:
        rows.append(("Measures", _pairs(dict(result.measures))))
    if result.pareto_front:
        trials = ", ".join(str(point["trial"]) for point in result.pareto_front)
        rows.append(("Pareto front", f"trials {trials}"))
    if isinstance(result, TuneResult):
        rows += [("Note", note) for note in result.notes]
    return rows


def _scores(result: TuneResult) -> list[tuple[str, str]]:
    rows = [("Search score", f"{result.cv_score:.5g} {result.metric}, by cross-validation")]
    if result.holdout_score is not None:
        interval = result.holdout_interval
        spread = f" (95% interval {interval[0]:.5g} to {interval[1]:.5g})" if interval else ""
        rows.append(("Holdout score", f"{result.holdout_score:.5g}{spread}"))
    if result.decision is not None:
        alias = "champion" if result.promoted else "challenger"
        rows.append(("Decision", f"{result.decision}: version {result.version} is the {alias}"))
    return [*rows, ("Why" if result.decision else "Not registered", result.reason)]


def as_text(result: SearchResult) -> str:
    rows = facts(result)
    is_served = result.tracking_uri.startswith("http")
    rows.append(("Review", result.tracking_uri if is_served else "prefect-hpo ui"))
    if isinstance(result, TuneResult) and result.version is not None:
        name = shlex.quote(result.name)
        if result.champion_version is not None:
            rows.append(("Predict", f"prefect-hpo predict {name} TABLE"))
        if not result.promoted:
            rows.append(("Promote anyway", f"prefect-hpo promote {name} {result.version}"))
    width = max(len(title) for title, _ in rows)
    return "\n".join(f"{title:<{width}}  {text}" for title, text in rows)


def escape(text: str) -> str:
    """Markdown that shows the text as it is."""
    return re.sub(r"([\\`*_\[\]<>|&~#!])", r"\\\1", " ".join(text.split()))


def as_markdown(result: SearchResult) -> str:
    return "\n".join(f"- **{title}:** {escape(text)}" for title, text in facts(result))
