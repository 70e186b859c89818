"""What all pictures share: a style, axes, and their way into the page."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from prefect_hpo.core.process import ignoring_warnings
from prefect_hpo.report.leaderboard import subsample

Span = tuple[float, float]
Style = dict[str, Any]

BLUE, ORANGE, GREY, RED, INK = "#2f6fb3", "#e07b00", "#a9b1ba", "#c62f2f", "#39424d"
STATE_COLORS = {"pruned": GREY, "failed": RED, "complete": BLUE}
HALF, WIDE = (5.4, 3.2), (11.2, 3.2)
MOST_POINTS = 400
LOG_SPAN = 100
_STYLE = {
    # Labels stay text: selectable, in the browser's fonts, and with no meaning given to `$`.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.markeredgewidth": 0,
    "legend.frameon": False,
}
# Matplotlib's settings are global, and searches may end on several threads at once.
_drawing = threading.Lock()


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    svg: str
    is_wide: bool


@contextmanager
def styled() -> Iterator[None]:
    """Draw in our style over Matplotlib's defaults, whatever the user's settings are."""
    # Matplotlib warns of glyphs that it lacks, which are the browser's to draw.
    with _drawing, matplotlib.style.context(["default", _STYLE]), ignoring_warnings():
        yield


def new_axes(size: Span = HALF, left: float = 0.85, bottom: float = 0.5) -> Axes:
    """A new figure's axes. Margins are inches: a layout engine would double the time to draw."""
    width, height = size
    box = left / width, bottom / height, 1 - (left + 0.2) / width, 1 - (bottom + 0.3) / height
    return Figure(size).add_axes(box)


def to_picture(axes: Axes, title: str, caption: str) -> Picture:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=5, borderaxespad=0.1, borderpad=0,
            handlelength=1.3, handletextpad=0.4, columnspacing=1.2,
        )  # fmt: skip
    figure, text = cast(Figure, axes.figure), io.StringIO()
    figure.savefig(text, format="svg")
    svg = re.sub(r"(?s)^.*?(?=<svg)|<metadata>.*?</metadata>", "", text.getvalue())
    return Picture(title, caption, svg, figure.get_figwidth() > HALF[0])


def number_ticks(axis: Axis, *, log: bool = False, whole: bool = False, most: int = 6) -> None:
    """Label an axis, once its limits are set, in plain numbers: powers of ten would need `$`."""
    low, high = sorted(axis.get_view_interval())
    if log and high / low > 5:
        steps = (1.0,) if high / low > LOG_SPAN else (1.0, 3.0)
        axis.set_major_locator(LogLocator(subs=steps, numticks=most))
    else:
        axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value + 0:.6g}"))


def score_axis(axes: Axes, scores: ArrayLike, sign: int, title: str, keep: ArrayLike = ()) -> Span:
    """Sets limits that a few terrible scores do not stretch, and gives them, to clip scores to."""
    losses, kept = sign * np.asarray(scores, dtype=float), sign * np.asarray(keep, dtype=float)
    best, worst = losses.min(), losses.max()
    is_log = sign > 0 and best > 0 and np.median(losses) / best > LOG_SPAN / 5
    if not is_log:
        worst = min(worst, best + 3 * (np.quantile(losses, 0.75) - best) or np.inf)
        worst = max([worst if worst > best else losses.max(), *kept])
    low, high = sorted([sign * best, sign * worst])
    if is_log:
        axes.set(yscale="log", ylim=(low / 1.5, high * 1.5))
    else:
        margin = 0.06 * (high - low) or 0.05 * abs(high) or 1.0
        axes.set_ylim(low - margin, high + margin)
    number_ticks(axes.yaxis, log=is_log)
    axes.set_ylabel(title)
    return low, high


def dots(axes: Axes, points: ArrayLike, limits: Span, **style: Any) -> None:
    """Draw scores as dots. Those beyond the limits are drawn at them, as outward triangles."""
    x, y = np.asarray(points).reshape(-1, 2).T
    style = {"color": BLUE, "alpha": 0.6, "markersize": 4.5, "linestyle": "", **style}
    low, high = limits
    for marker, chosen in (("o", (y >= low) & (y <= high)), ("v", y < low), ("^", y > high)):
        if chosen.any():
            axes.plot(x[chosen], y[chosen].clip(low, high), marker=marker, **style)
            style.pop("label", None)


def rug(axes: Axes, places: list[float], label: str | None = None) -> None:
    """Mark failed trials, which have no score, along the foot of the axes."""
    places = subsample(places, MOST_POINTS // 2)
    if places:
        along: Style = {"transform": axes.get_xaxis_transform(), "markeredgewidth": 1}
        axes.plot(places, [0.02] * len(places), "|", color=RED, label=label, **along)


def star(axes: Axes, x: ArrayLike, y: ArrayLike, label: str | None = "winner") -> None:
    axes.plot(x, y, "*", color=ORANGE, markersize=13, label=label, zorder=5, clip_on=False)


def lines(axes: Axes, paths: list[Any], color: str, label: str, **style: Any) -> None:
    """Draw many lines as one artist, which is many times quicker."""
    if paths:
        points = np.concatenate([[*path, (np.nan, np.nan)] for path in paths])
        axes.plot(*points.T, color=color, label=label, **{"linewidth": 0.9, **style})
