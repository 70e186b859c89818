"""How a search went: its scores over time, and its trials' learning curves."""

import numpy as np

from prefect_hpo.study.ledger import Trial
from prefect_hpo.tracking.report.plots import canvas
from prefect_hpo.tracking.report.plots.canvas import BLUE, GREY, ORANGE, RED, Picture
from prefect_hpo.tracking.report.standings import Standings, thinned

MOST_CURVES = 150
MOST_CURVE_POINTS = 40


def progress(standings: Standings) -> Picture | None:
    ledger, sign = standings.ledger, standings.header.sign
    if len(ledger.trials) < 2:
        return None
    trials = sorted(standings.ranked, key=lambda trial: trial.ended)
    last = max(trial.ended for trial in ledger.trials.values())
    unit, size = ("Minutes", 60) if last > 600 else ("Seconds", 1)
    times = np.array([trial.ended for trial in trials]) / size
    losses = np.array([standings.loss(trial) for trial in trials])
    best = np.minimum.accumulate(losses)
    gains = np.flatnonzero(np.diff(best, prepend=np.inf) < 0)
    axes = canvas.new_axes()
    limits = canvas.score_axis(axes, sign * losses, sign, standings.metric)
    drawn = thinned(list(range(len(trials))), canvas.MOST_POINTS)
    canvas.dots(axes, times[drawn], sign * losses[drawn], limits, label="complete")
    steps = [*times[gains], last / size], (sign * best[[*gains, -1]]).clip(*limits)
    axes.step(*steps, where="post", color=ORANGE, label="best so far")
    for state, color in (("pruned", GREY), ("failed", RED)):
        ends = [trial.ended / size for trial in ledger.trials.values() if trial.state == state]
        if ends := thinned(ends, canvas.MOST_POINTS):
            along = {"transform": axes.get_xaxis_transform(), "markeredgewidth": 1}
            axes.plot(ends, [0.015] * len(ends), "|", color=color, label=state, **along)
    winner = standings.best
    canvas.star(axes, winner.ended / size, sign * standings.loss(winner))
    axes.set(xlabel=f"{unit} of search", xlim=(0, 1.03 * last / size or 1))
    caption = (
        f"The winner, trial {winner.number}, came {winner.ended / (last or 1):.0%} of the way "
        "through. A line that is still moving at the end asks for a larger budget."
    )
    return canvas.finished(axes, "Progress", caption)


def learning_curves(standings: Standings) -> Picture | None:
    header, ledger, winner = standings.header, standings.ledger, standings.best
    by_budget = len({job.budget for job in ledger.jobs.values()}) > 1

    def curve(trial: Trial) -> list[tuple[int, float]]:
        if not trial.scored:
            return []
        points = dict(trial.scored[-1][1].curve)
        if by_budget:
            points = {job.budget: result.loss or 0.0 for job, result in trial.scored}
            # A member that was copied goes on from its donor's score.
            if (parent := trial.scored[0][0].parent) is not None:
                points[ledger.jobs[parent].budget] = ledger.results[parent].loss or 0.0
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
        ends = np.array([points[-1] for points in paths]).reshape(-1, 2)
        canvas.dots(axes, *ends.T, limits, color=color, markersize=3.5)
    canvas.strands(axes, [curve(winner)], ORANGE, "winner", linewidth=2.2)
    if curve(winner):
        canvas.star(axes, *curve(winner)[-1], label=None)
    is_log = min(budgets) > 0 and max(budgets) / min(budgets) > 8 and not _evenly_spaced(budgets)
    axes.set(xscale="log" if is_log else "linear")
    axes.set_xlabel(standings.unit.capitalize() if by_budget else "Iterations")
    canvas.number_ticks(axes.xaxis, log=is_log, whole=True)
    caption = "Each line is a trial, and its dot is where it stopped."
    if len(chosen) < len(ledger.trials):
        caption += f" {len(curves)} of the {len(ledger.trials):,} trials are drawn."
    return canvas.finished(axes, "Learning curves", caption)


def _evenly_spaced(budgets: list[int]) -> bool:
    steps = np.diff(np.unique(budgets))
    return bool(steps.max() <= 2 * steps.min())
