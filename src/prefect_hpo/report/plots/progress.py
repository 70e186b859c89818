"""How a search went: its scores over time, and its trials' learning curves."""

from statistics import fmean
from typing import Any

import numpy as np

from prefect_hpo.core.ledger import Trial
from prefect_hpo.report.plots import canvas
from prefect_hpo.report.plots.canvas import BLUE, GREY, ORANGE, RED, Picture
from prefect_hpo.report.standings import Standings, thinned

MOST_CURVES = 150
MOST_CURVE_POINTS = 40


def progress(standings: Standings) -> Picture | None:
    ledger, sign = standings.ledger, standings.header.sign
    if len(ledger.trials) < 2:
        return None
    last = max(trial.ended for trial in ledger.trials.values())
    unit, size = ("Minutes", 60) if last > 600 else ("Seconds", 1)
    by_budget = standings.header.resource.high > 1

    def moment(trial: Trial) -> float:
        # Racers are scored until the very end, so the time of the first score says more.
        first = trial.started + trial.steps[0][1].seconds
        return (trial.ended if by_budget or len(trial.steps) == 1 else first) / size

    def points(trials: list[Trial]) -> Any:
        found = [(moment(t), loss) for t in trials if (loss := standings.estimate(t)) is not None]
        return np.array(sorted(found)).reshape(-1, 2) * [1, sign]

    stopped = [trial for trial in ledger.closed if trial.state == "pruned"]
    complete, pruned = points(standings.ranked), points(thinned(stopped, canvas.MOST_POINTS))
    axes = canvas.new_axes()
    scores = [*complete[:, 1], *pruned[:, 1]]
    limits = canvas.score_axis(axes, scores, sign, standings.metric)
    canvas.dots(axes, pruned, limits, color=GREY, label="pruned")
    canvas.dots(axes, thinned(list(complete), canvas.MOST_POINTS), limits, label="complete")
    best = sign * np.minimum.accumulate(sign * complete[:, 1])
    gains = np.flatnonzero(np.diff(best, prepend=np.inf))
    steps = [*complete[gains, 0], last / size], best[[*gains, -1]].clip(*limits)
    axes.step(*steps, where="post", color=ORANGE, label="best so far")
    canvas.ticks(axes, [t.ended / size for t in ledger.closed if t.state == "failed"], "failed")
    winner = standings.best
    canvas.star(axes, moment(winner), sign * standings.loss(winner))
    axes.set(xlabel=f"{unit} of search", xlim=(0, 1.03 * last / size or 1))
    canvas.number_ticks(axes.xaxis)
    caption = f"The winner is trial {winner.number}. "
    if len(pruned):
        where = "that of its last budget" if by_budget else "an estimate from the folds that it had"
        caption += f"A pruned trial's score is {where}."
    else:
        caption += "A line that is still moving at the end asks for a larger budget."
    return canvas.finished(axes, "Progress", caption)


def learning_curves(standings: Standings) -> Picture | None:
    header, ledger, winner = standings.header, standings.ledger, standings.best
    by_budget = len({job.budget for job in ledger.jobs.values()}) > 1

    def curve(trial: Trial) -> list[tuple[int, float]]:
        if not trial.scored:
            return []
        points = dict(trial.scored[-1][1].curve)
        if not by_budget and trial.full_losses and (level := standings.estimate(trial)) is not None:
            # On an easy first fold, a trial that lost its race would seem to beat the winner.
            shift = level - fmean(trial.full_losses.values())
            points = {count: loss + shift for count, loss in points.items()}
        if by_budget:
            points = {job.budget: result.loss or 0.0 for job, result in trial.scored}
            # A member that was copied goes on from its donor's score. The winner shows all.
            parent = trial.scored[0][0].parent
            while parent is not None:
                points[ledger.jobs[parent].budget] = ledger.results[parent].loss or 0.0
                parent = ledger.jobs[parent].parent if trial is winner else None
        return [(x, header.sign * y) for x, y in thinned(sorted(points.items()), MOST_CURVE_POINTS)]

    others = [trial for trial in ledger.trials.values() if trial.state != "complete"]
    chosen = thinned(standings.ranked, MOST_CURVES // 3, 10) + thinned(others, MOST_CURVES)
    curves = [(trial, points) for trial in chosen if (points := curve(trial))]
    if len(curves) < 2 or (not by_budget and all(len(points) < 2 for _, points in curves)):
        return None
    axes = canvas.new_axes()
    budgets = [x for _, points in curves for x, _ in points]
    scores = [y for _, points in curves for _, y in points]
    limits = canvas.score_axis(axes, scores, header.sign, standings.metric)
    for state, color in (("pruned", GREY), ("failed", RED), ("complete", BLUE)):
        paths = [points for trial, points in curves if trial.state == state]
        canvas.strands(axes, paths, color, state, alpha=0.6)
        ends = [points[-1] for points in paths]
        canvas.dots(axes, ends, limits, color=color, markersize=3.5)
    canvas.strands(axes, [curve(winner)], ORANGE, "winner", linewidth=2.2)
    if curve(winner):
        canvas.star(axes, *curve(winner)[-1], label=None)
    is_log = min(budgets) > 0 and max(budgets) / min(budgets) > 8 and not _evenly_spaced(budgets)
    axes.set(xscale="log" if is_log else "linear")
    axes.set_xlabel(standings.unit.capitalize() if by_budget else "Iterations")
    canvas.number_ticks(axes.xaxis, log=is_log, whole=True)
    caption = "Each line is a trial, and its dot is where it stopped."
    if not by_budget and ledger.counts["pruned"]:
        caption += " Pruned trials had fewer folds, and are shifted by how easy those were."
    if len(chosen) < len(ledger.trials):
        caption += f" {len(curves)} of the {len(ledger.trials):,} trials are drawn."
    return canvas.finished(axes, "Learning curves", caption)


def _evenly_spaced(budgets: list[int]) -> bool:
    steps = np.diff(np.unique(budgets))
    return bool(steps.max() <= 2 * steps.min())
