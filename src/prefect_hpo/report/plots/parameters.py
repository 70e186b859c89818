"""What the parameters did: their importance, a slice for each, and parallel coordinates."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from prefect_hpo.core.space import Choice, Dimension, Params, Range, Value
from prefect_hpo.core.text import shorten, shown
from prefect_hpo.report.leaderboard import Leaderboard, subsample
from prefect_hpo.report.plots import canvas
from prefect_hpo.report.plots.canvas import BLUE, GREY, ORANGE, WIDE, Picture

MOST_BARS = 12
MOST_AXES = 8
MOST_SLICE_POINTS = 250
MOST_LINES = 150
MOST_LABELS = 8
SHADES = 5
LEAST_TRIALS = 3
TRIALS_FOR_SURE_SHARES = 40


def importance(board: Leaderboard, shares: dict[str, float], is_alone: bool) -> Picture | None:
    if len(shares) < 2:
        return None
    names = list(shares)[:MOST_BARS]
    labels = [shorten(name, 30) for name in names]
    size = (WIDE[0], 0.4 + 0.25 * len(names)) if is_alone else canvas.HALF
    axes = canvas.new_axes(size, left=0.2 + 0.075 * max(map(len, labels)), bottom=0.1)
    bars = axes.barh(range(len(names)), [shares[name] for name in names], 0.6, color=BLUE)
    axes.bar_label(bars, fmt="{:.0%}", padding=3)
    axes.set_yticks(range(len(names)), labels)
    slots = len(names) if is_alone else max(len(names), 6)
    axes.set(xticks=[], xlim=(0, 1.12 * shares[names[0]]), ylim=(slots - 0.5, -0.5))
    axes.grid(False)
    axes.spines["bottom"].set_visible(False)
    caption = (
        "Each parameter's share in explaining the order of the trials, by a forest fitted to "
        f"{board.cohort.basis}."
    )
    if len(board.cohort.trials) < TRIALS_FOR_SURE_SHARES:
        caption += " From so few, it is only a hint."
    return canvas.to_picture(axes, "Parameter importance", caption)


def _names(board: Leaderboard, shares: dict[str, float]) -> list[str]:
    trials = board.cohort.trials
    ordered = dict.fromkeys([*shares, *board.space.free])
    names = [name for name in ordered if any(name in trial.params for trial in trials)]
    return names[:MOST_AXES] if len(trials) >= LEAST_TRIALS else []


def _place(dimension: Dimension, value: Value) -> float:
    """A value's place from 0 to 1 along the parameter's own scale, whatever its prior."""
    if isinstance(dimension, Choice):
        return (dimension.index(value) + 0.5) / dimension.size
    return Range(dimension.low, dimension.high, dimension.log).to_unit(value)


def _marks(dimension: Dimension, letters: int, most: int) -> dict[float, str]:
    values = subsample(dimension.grid(most), most)
    if isinstance(dimension, Range):
        low, high = dimension.low, dimension.high
        middle = math.sqrt(low * high) if dimension.log else (low + high) / 2
        values = [dimension.snap(value) for value in (low, float(f"{middle:.2g}"), high)]
    return {_place(dimension, value): shorten(shown(value), letters) for value in values}


def slices(board: Leaderboard, shares: dict[str, float]) -> Picture | None:
    names = _names(board, shares)
    if not names:
        return None
    cohort, sign = board.cohort, board.sign
    columns = len(names) if len(names) <= 4 else math.ceil(len(names) / 2)
    rows = math.ceil(len(names) / columns)
    width, height = canvas.HALF if len(names) == 1 else (WIDE[0], 2.3 * rows + 0.1)
    margins = {"left": 0.85 / width, "right": 1 - 0.3 / width, "wspace": 0.16, "hspace": 0.32}
    margins |= {"bottom": 0.5 / height, "top": 1 - 0.1 / height}
    figure = Figure((width, height))
    grid = figure.add_gridspec(rows, columns, **margins)
    scored = list(zip(cohort.trials, sign * cohort.losses, strict=True))
    drawn, rng = subsample(scored, MOST_SLICE_POINTS, 20), np.random.default_rng(0)
    failed = [trial.params for trial in board.ledger.closed if trial.state == "failed"]
    for index, name in enumerate(names):
        axes, dimension = figure.add_subplot(grid[index]), board.space.dimensions[name]
        limits = canvas.score_axis(axes, sign * cohort.losses, sign, board.metric)
        if index % columns:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)
        points = [(_place(dimension, t.params[name]), y) for t, y in drawn if name in t.params]
        x, y = np.array(points).reshape(-1, 2).T
        if isinstance(dimension, Choice):
            x = x + rng.uniform(-0.15, 0.15, len(x)) / dimension.size
        canvas.dots(axes, np.column_stack([x, y]), limits, alpha=0.5, markersize=4)
        canvas.rug(axes, [_place(dimension, each[name]) for each in failed if name in each])
        if name in board.best.params:
            axes.axvline(_place(dimension, board.best.params[name]), color=ORANGE, lw=1.4)
        most = int(min(dimension.size, 5))
        marks = _marks(dimension, max(130 // (columns * most), 7), most)
        axes.set_xticks(list(marks), marks.values())
        scale = " (log)" if isinstance(dimension, Range) and dimension.log else ""
        axes.set(xlim=(-0.04, 1.04), xlabel=shorten(name, 30) + scale)
    caption = (
        f"Scores of {cohort.basis}, over each parameter's whole range. The orange line is the "
        "winner's value. Triangles lie beyond the axis."
    ) + " Red marks are failures." * bool(failed)
    return canvas.to_picture(axes, "Slices", caption)


def parallel_coordinates(board: Leaderboard, shares: dict[str, float]) -> Picture | None:
    names = _names(board, shares)
    if len(names) < 2:
        return None
    cohort, dimensions = board.cohort, board.space.dimensions
    count, rng = len(cohort.trials), np.random.default_rng(0)

    def path(params: Params, rank: int, jitter: float = 0.008) -> list[tuple[int, float]]:
        places = [_place(dimensions[n], params[n]) if n in params else np.nan for n in names]
        places = list(places + rng.uniform(-jitter, jitter, len(names)))
        return list(enumerate([*places, 1 - rank / (count - 1)]))

    axes = canvas.new_axes((WIDE[0], 3.5), left=0.3, bottom=0.35)
    ranks = subsample(list(range(count)), MOST_LINES, 20)
    for shade, members in reversed(list(enumerate(np.array_split(ranks, SHADES)))):
        paths = [path(cohort.trials[rank].params, rank) for rank in members]
        label = {0: "best trials", SHADES - 1: "worst trials"}.get(shade, "")
        color = colormaps["Blues"](0.9 - 0.16 * shade)
        canvas.lines(axes, paths, color, label, alpha=0.7, marker="o", markersize=2.5)
    best = board.best
    place = next((rank for rank, trial in enumerate(cohort.trials) if trial is best), 0)
    canvas.lines(axes, [path(best.params, place, 0)], ORANGE, "winner", linewidth=2.4, marker="o")
    scores = board.sign * cohort.losses
    marks = [_marks(dimensions[name], 20, MOST_LABELS) for name in names]
    marks.append({1 - at / (count - 1): f"{scores[at]:.4g}" for at in (0, count // 2, count - 1)})
    backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    for x, labels in enumerate(marks):
        axes.axvline(x, color=GREY, linewidth=1)
        for y, text in labels.items():
            axes.text(x + 0.006 * len(names), y, text, va="center", size=8, bbox=backing)
    letters = 130 // (len(names) + 1)
    axes.set_xticks(range(len(marks)), [shorten(n, letters) for n in (*names, board.metric)])
    reach = 0.07 * len(names)
    axes.set(yticks=[], ylim=(-0.05, 1.05), xlim=(-reach, len(names) + reach), frame_on=False)
    axes.grid(False)
    caption = f"A line for each of {cohort.basis}. The last axis is in order of rank."
    if len(ranks) < count:
        caption += f" {len(ranks)} are drawn."
    return canvas.to_picture(axes, "Parallel coordinates", caption)
