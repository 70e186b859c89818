"""Scores over time: within a search, along its trials' budgets, and across retunes."""

import math
import time
from statistics import fmean

import numpy as np

from prefect_hpo.core.ledger import Trial
from prefect_hpo.core.space import Floats
from prefect_hpo.report.contents import Retune
from prefect_hpo.report.leaderboard import Leaderboard, subsample
from prefect_hpo.report.plots import canvas
from prefect_hpo.report.plots.canvas import BLUE, GREY, ORANGE, STATE_COLORS, Picture, Style

MOST_CURVES = 150
MOST_CURVE_POINTS = 40
MOST_DATES = 9
_NOT_PROMOTED = ("rejected", "held")


def progress(board: Leaderboard) -> Picture | None:
    ledger, sign = board.ledger, board.sign
    if len(ledger.trials) < 2:
        return None
    last = max(trial.ended for trial in ledger.trials.values())
    unit, size = ("Minutes", 60) if last > 600 else ("Seconds", 1)
    by_budget = board.header.resource.high > 1

    def moment(trial: Trial) -> float:
        # Racers are scored until the very end, so the time of the first score says more.
        first = trial.started + trial.steps[0][1].seconds
        return (trial.ended if by_budget or len(trial.steps) == 1 else first) / size

    def points(trials: list[Trial]) -> Floats:
        losses = zip(trials, map(board.estimate, trials), strict=True)
        found = sorted((moment(trial), loss) for trial, loss in losses if loss is not None)
        return np.array([(at, sign * loss) for at, loss in found]).reshape(-1, 2)

    stopped = [trial for trial in ledger.closed if trial.state == "pruned"]
    complete, pruned = points(board.ranked), points(subsample(stopped, canvas.MOST_POINTS))
    axes = canvas.new_axes()
    scores = [*complete[:, 1], *pruned[:, 1]]
    limits = canvas.score_axis(axes, scores, sign, board.metric)
    canvas.dots(axes, pruned, limits, color=GREY, label="pruned")
    canvas.dots(axes, subsample(list(complete), canvas.MOST_POINTS), limits, label="complete")
    best = sign * np.minimum.accumulate(sign * complete[:, 1])
    gains = np.flatnonzero(np.diff(best, prepend=np.inf))
    steps = [*complete[gains, 0], last / size], best[[*gains, -1]].clip(*limits)
    axes.step(*steps, where="post", color=ORANGE, label="best so far")
    canvas.rug(axes, [t.ended / size for t in ledger.closed if t.state == "failed"], "failed")
    winner = board.best
    canvas.star(axes, moment(winner), sign * board.loss(winner))
    axes.set(xlabel=f"{unit} of search", xlim=(0, 1.03 * last / size or 1))
    canvas.number_ticks(axes.xaxis)
    caption = f"The winner is trial {winner.number}. "
    if len(pruned):
        where = "that of its last budget" if by_budget else "an estimate from the folds that it had"
        caption += f"A pruned trial's score is {where}."
    else:
        caption += "A line that is still moving at the end asks for a larger budget."
    return canvas.to_picture(axes, "Progress", caption)


def learning_curves(board: Leaderboard) -> Picture | None:
    ledger, sign, winner = board.ledger, board.sign, board.best
    by_budget = len({job.budget for job in ledger.jobs.values()}) > 1

    def curve(trial: Trial) -> list[tuple[int, float]]:
        points = dict(trial.scored[-1][1].curve)
        level = board.estimate(trial) if not by_budget and trial.full_losses else None
        if level is not None:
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
        return [(x, sign * y) for x, y in subsample(sorted(points.items()), MOST_CURVE_POINTS)]

    others = [trial for trial in ledger.trials.values() if trial.state != "complete"]
    chosen = subsample(board.ranked, MOST_CURVES // 3, 10) + subsample(others, MOST_CURVES)
    curves = [(trial, curve(trial)) for trial in chosen if trial.scored]
    curves = [(trial, points) for trial, points in curves if points]
    if len(curves) < 2 or (not by_budget and all(len(points) < 2 for _, points in curves)):
        return None
    axes = canvas.new_axes()
    budgets = [x for _, points in curves for x, _ in points]
    scores = [y for _, points in curves for _, y in points]
    limits = canvas.score_axis(axes, scores, sign, board.metric)
    for state, color in STATE_COLORS.items():
        paths = [points for trial, points in curves if trial.state == state]
        canvas.lines(axes, paths, color, state, alpha=0.6)
        ends = [points[-1] for points in paths]
        canvas.dots(axes, ends, limits, color=color, markersize=3.5)
    canvas.lines(axes, [curve(winner)], ORANGE, "winner", linewidth=2.2)
    if curve(winner):
        canvas.star(axes, *curve(winner)[-1], label=None)
    is_log = min(budgets) > 0 and max(budgets) / min(budgets) > 8 and not _evenly_spaced(budgets)
    axes.set(xscale="log" if is_log else "linear")
    axes.set_xlabel(board.unit.capitalize() if by_budget else "Iterations")
    canvas.number_ticks(axes.xaxis, log=is_log, whole=True)
    caption = "Each line is a trial, and its dot is where it stopped."
    if not by_budget and ledger.counts["pruned"]:
        caption += " Pruned trials had fewer folds, and are shifted by how easy those were."
    if len(chosen) < len(ledger.trials):
        caption += f" {len(curves)} of the {len(ledger.trials):,} trials are drawn."
    return canvas.to_picture(axes, "Learning curves", caption)


def _evenly_spaced(budgets: list[int]) -> bool:
    steps = np.diff(np.unique(budgets))
    return bool(steps.max() <= 2 * steps.min())


def history(retunes: list[Retune], metric: str) -> Picture | None:
    if len(retunes) < 2:
        return None
    axes = canvas.new_axes((canvas.WIDE[0], 2.8))
    groups: dict[tuple[str, str], list[tuple[int, Retune]]] = {}
    for x, each in enumerate(retunes):
        kind = ("not promoted", GREY) if each.decision in _NOT_PROMOTED else ("promoted", BLUE)
        groups.setdefault(kind if each.decision else ("best", BLUE), []).append((x, each))
    for (label, color), members in groups.items():
        spans = [[(x, end) for end in each.interval] for x, each in members if each.interval]
        canvas.lines(axes, spans, color, "", linewidth=1.6)
        axes.plot(*np.array([(x, r.score) for x, r in members]).T, "o", color=color, label=label)
    faced = [(x, r.champion_score) for x, r in enumerate(retunes) if r.champion_score is not None]
    if faced:
        style: Style = {"color": ORANGE, "markersize": 13, "markeredgewidth": 2}
        axes.plot(*np.array(faced).T, "_", label="the champion that it faced", **style)
    places = range(len(retunes))[:: -math.ceil(len(retunes) / MOST_DATES)][::-1]
    dates = [time.strftime("%Y-%m-%d\n%H:%M", time.localtime(retunes[x].started)) for x in places]
    axes.set_xticks(places, [*dates[:-1], "this search"])
    axes.set(ylabel=metric, xlim=(-0.5, len(retunes) - 0.5))
    canvas.number_ticks(axes.yaxis)
    caption = "The best result of each search."
    if any(each.interval for each in retunes):
        caption = (
            "Each search's holdout score with its 95% interval. The holdout changes with the "
            "table, so compare a search with the champion that it faced."
        )
    return canvas.to_picture(axes, "History of the study", caption)
