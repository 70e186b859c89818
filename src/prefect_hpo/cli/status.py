"""prefect-hpo status"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from prefect_hpo.cli import options

if TYPE_CHECKING:
    from prefect_hpo.deployments.status import Status, StudyRun


def status(name: options.Name, as_json: options.AsJson = False) -> None:
    """Show a study's champion, its latest runs and its next one."""
    from prefect_hpo.deployments.status import status as read_status

    found = read_status(name)
    print(found.to_json() if as_json else as_text(found))


def as_text(found: "Status") -> str:
    from prefect_hpo.study.settings import in_words

    champion = "none"
    if found.champion_age_seconds is not None:
        champion = f"version {found.champion_version}, {in_words(found.champion_age_seconds)} old"
    if found.pinned:
        champion += ", pinned until the next `promote`"
    health = (found.health or "not checked yet").replace("_", " ")
    if found.health in ("sound", "unknown"):
        health += f". {found.health_reason}"
    checked = "never"
    if found.last_checked:
        checked = f"{in_words((datetime.now(UTC) - found.last_checked).total_seconds())} ago"
    at = f"{found.next_run:%Y-%m-%d %H:%M} UTC" if found.next_run else "none"
    lines = [
        f"Champion        {champion}",
        f"Health          {health}",
        f"Data checked    {checked}",
        f"Running now     {'yes' if found.under_way else 'no'}",
        f"Stale           {f'yes. {found.stale_reason}' if found.stale else 'no'}",
        f"Holds in a row  {found.holds_in_a_row}",
        f"Next run        {'. '.join(filter(None, [at, found.schedule_note]))}",
    ]
    if found.runs:
        lines += ["", f"{'Started (UTC)':<18}{'Outcome':<11}Version  {'Rows':>9}  Holdout    Why"]
    return "\n".join([*lines, *map(_line, found.runs)])


def _line(run: "StudyRun") -> str:
    outcome = (run.decision or run.state) if run.state == "finished" else run.state
    rows = "" if run.rows is None else f"{run.rows:,}"
    score = "" if run.holdout_score is None else f"{run.holdout_score:.5g}"
    return (
        f"{run.started:%Y-%m-%d %H:%M}  {outcome:<11}{run.version or '':<9}{rows:>9}  {score:<11}"
        f"{' '.join((run.reason or '').split())}"
    ).rstrip()
