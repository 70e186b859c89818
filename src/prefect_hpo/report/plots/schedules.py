"""A strategy's own picture. Each is read from the ledger, so any strategy can earn one."""

from collections import Counter, defaultdict

import numpy as np

from prefect_hpo.core.jobs import Job
from prefect_hpo.core.ledger import Ledger, Trial
from prefect_hpo.core.space import Floats
from prefect_hpo.core.text import counted, shorten
from prefect_hpo.report.leaderboard import Leaderboard, subsample
from prefect_hpo.report.plots import canvas
from prefect_hpo.report.plots.canvas import BLUE, GREY, ORANGE, STATE_COLORS, Picture

MOST_RUNGS = 12
MOST_MEMBERS = 150
MOST_RACERS = 150
PALE = "#8db8e2"


def _donors(ledger: Ledger) -> dict[int, Job]:
    """For each trial that began from another's checkpoint, the job that left it."""
    return {
        job.trial: ledger.jobs[job.parent]
        for job in ledger.jobs.values()
        if job.parent is not None and ledger.jobs[job.parent].trial != job.trial
    }


def rungs(board: Leaderboard) -> Picture | None:
    ledger = board.ledger
    budgets = sorted({job.budget for job in ledger.jobs.values()})
    if not 1 < len(budgets) <= MOST_RUNGS or _donors(ledger):
        return None
    fates: Counter[tuple[int, str]] = Counter()
    for trial in ledger.trials.values():
        reached = sorted({job.budget for job, _ in trial.steps})
        fates.update((b, "promoted" if b != reached[-1] else trial.state) for b in reached)
    axes, left = canvas.new_axes(), np.zeros(len(budgets))
    for fate in ("promoted", "complete", "pruned", "failed"):
        counts, color = [fates[budget, fate] for budget in budgets], STATE_COLORS.get(fate, PALE)
        if any(counts):
            axes.barh(range(len(budgets)), counts, 0.65, left, color=color, label=fate)
            left += counts
    for y, total in enumerate(left):
        axes.text(total + 0.01 * left.max(), y, f"{total:,.0f}", va="center")
    axes.set_yticks(range(len(budgets)), [f"{budget:,}" for budget in budgets])
    axes.set(xlabel="Trials", ylabel=board.unit.capitalize(), xlim=(0, 1.12 * left.max()))
    axes.grid(False, axis="y")
    canvas.number_ticks(axes.xaxis, whole=True)
    caption = "The trials scored at each budget, and their fate there."
    return canvas.to_picture(axes, "Rungs", caption)


def family_tree(board: Leaderboard) -> Picture | None:
    ledger, winner = board.ledger, board.best
    donors = _donors(ledger)
    if not donors:
        return None
    ancestry = [winner.scored[-1][0]]
    while (parent := ancestry[-1].parent) is not None:
        ancestry.append(ledger.jobs[parent])
    # Donors come before their copies, so the members nearest the winner's root form whole trees.
    root = ancestry[-1].trial
    members = [n for n, trial in ledger.trials.items() if trial.steps]
    if len(members) > MOST_MEMBERS:
        members = [n for n in members if n >= root][:MOST_MEMBERS]
    kept = {*members, *(job.trial for job in ancestry)}
    children = defaultdict(list)
    for number in sorted(kept):
        donor = donors.get(number)
        children[donor.trial if donor and donor.trial in kept else None].append(number)
    lanes: dict[int, int] = {}
    waiting = children[None][::-1]
    while waiting:
        number = waiting.pop()
        lanes[number] = len(lanes)
        waiting += children[number]  # The latest copy lies nearest, so that no lines cross.

    def segment(job: Job) -> list[tuple[int, int]]:
        lane, before = lanes[job.trial], None if job.parent is None else ledger.jobs[job.parent]
        if before is None or before.trial not in lanes:
            return [(0, lane), (job.budget, lane)]
        return [(before.budget, lanes[before.trial]), (before.budget, lane), (job.budget, lane)]

    axes = canvas.new_axes(left=0.3)
    for state, color in STATE_COLORS.items():
        trials = [ledger.trials[n] for n in lanes if ledger.trials[n].state == state]
        paths = [segment(job) for trial in trials for job, _ in trial.steps]
        canvas.lines(axes, paths, color, "replaced" if state == "pruned" else state)
    canvas.lines(axes, list(map(segment, ancestry)), ORANGE, "winner's line", linewidth=2.2)
    canvas.star(axes, ancestry[0].budget, lanes[winner.number], label=None)
    axes.set(xlabel=board.unit.capitalize(), yticks=[], ylim=(len(lanes), -1))
    axes.spines["left"].set_visible(False)
    canvas.number_ticks(axes.xaxis, whole=True)
    caption = (
        "Each row is a member, and a branch is a copy of its weights with new parameters. The "
        f"winner descends from trial {root}, through "
        f"{counted(len({job.trial for job in ancestry}) - 1, 'branching')}."
    )
    return canvas.to_picture(axes, "Family tree", caption)


def race(board: Leaderboard) -> Picture | None:
    ledger, sign = board.ledger, board.sign
    racers = [t for t in ledger.trials.values() if t.full_losses and t.state != "failed"]
    if len({len(trial.full_losses) for trial in racers}) < 2:
        return None
    paths = defaultdict(list)
    for trial in subsample(sorted(racers, key=lambda t: -len(t.full_losses)), MOST_RACERS, 10):
        deficits = board.deficits(trial)
        if deficits and trial is not board.best:
            folds = np.arange(1, len(deficits) + 1)
            points = np.column_stack([folds, sign * np.cumsum(deficits) / folds])
            paths[trial.state].append(np.array(subsample(list(points), 40)))
    ends = {state: np.array([path[-1] for path in each]) for state, each in paths.items()}
    if not ends:
        return None
    axes = canvas.new_axes()
    leads = [y for each in paths.values() for path in each for y in path[len(path) // 2 :, 1]]
    limits = canvas.score_axis(axes, [0, *leads], sign, "Difference from the winner", keep=[0])
    if axes.get_yscale() == "linear":
        axes.axhline(0, color=ORANGE, linewidth=2.2, label="winner", zorder=3)
    for state, color in (("pruned", GREY), ("complete", BLUE)):
        if state in ends:
            canvas.lines(axes, paths[state], color, state, alpha=0.6)
            canvas.dots(axes, ends[state], limits, color=color, alpha=0.9, markersize=4)
    axes.set_xlabel("Folds scored")
    canvas.number_ticks(axes.xaxis, whole=True)
    fits = sum(len(trial.full_losses) for trial in racers)
    most = len(racers) * max(len(trial.full_losses) for trial in racers)
    caption = (
        f"Each trial's mean {board.metric} less the winner's on the same folds, up to where it "
        f"left the race. That took {fits:,} fits in place of {most:,}."
    )
    screened = [t for t in ledger.closed if t.steps and t.steps[-1][1].lost and not t.full_losses]
    if screened:
        caption += f" {counted(len(screened), 'other trial')} lost on a sample of the rows."
    return canvas.to_picture(axes, "The race", caption)


def pareto_front(board: Leaderboard, objective: str) -> Picture:
    ledger, sign, front = board.ledger, board.sign, board.ledger.pareto_front()

    def points(trials: list[Trial]) -> Floats:
        found = [(ledger.result_of(t).measures[objective], sign * board.loss(t)) for t in trials]
        return np.array(sorted(found))

    everyone = points(subsample(board.ranked, canvas.MOST_POINTS))
    best = points(subsample(front, canvas.MOST_POINTS))
    axes = canvas.new_axes()
    scores = [*everyone[:, 1], *best[:, 1]]
    limits = canvas.score_axis(axes, scores, sign, board.metric, keep=best[:, 1])
    canvas.dots(axes, everyone, limits, color=GREY, label="beaten")
    if len(board.header.objectives) == 1:
        axes.step(*best.T, where="post", color=BLUE, linewidth=1)
    canvas.dots(axes, best, limits, alpha=1, markersize=5.5, label="on the front")
    canvas.star(axes, *points([board.best]).T)
    is_log = everyone[0, 0] > 0 and everyone[-1, 0] / everyone[0, 0] > canvas.LOG_SPAN / 5
    axes.set(xscale="log" if is_log else "linear", xlabel=shorten(objective, 50))
    canvas.number_ticks(axes.xaxis, log=is_log)
    caption = f"No trial beats any of these {len(front):,} in every objective."
    return canvas.to_picture(axes, "Pareto front", caption)
