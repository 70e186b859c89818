"""An outcome search's proposals, each beside its nearest real row, over the real rows' spread."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from prefect_hpo.core.space import Floats
from prefect_hpo.core.text import shorten
from prefect_hpo.report.plots.canvas import BLUE, GREY, INK, ORANGE, Style, number_ticks, styled

COLUMNS = 4
MOST_FEATURES = 15
MOST_CATEGORIES = 6
BINS = 24
BACKDROP = "#dfe4ea"


@contextmanager
def proposals_figure(
    proposals: Sequence[Mapping[str, Any]], real: pd.DataFrame, values: Floats, aim: str
) -> Iterator[Figure]:
    """A panel for the value and for each feature in `real`, whose rows have these `values`."""
    proposed = pd.DataFrame([each["inputs"] for each in proposals])
    nearest = pd.DataFrame([each["nearest"]["inputs"] for each in proposals])
    names = _most_varied(proposed, real)
    across = min(COLUMNS, len(names) + 1)
    down = math.ceil((len(names) + 1) / across)
    size = max(2.9 * across, 8), 0.9 + down * (0.9 + 0.27 * len(proposals))
    with styled():
        figure = Figure(size, dpi=110, layout="constrained")
        panels = [figure.add_subplot(down, across, place + 1) for place in range(len(names) + 1)]
        pairs = [(each["value"], each["nearest"]["value"]) for each in proposals]
        _numbers(panels[0], np.array(pairs, dtype=float), values, ORANGE)
        for axes, name in zip(panels[1:], names, strict=True):
            both = np.column_stack([proposed[name], nearest[name]])
            if pd.api.types.is_numeric_dtype(real[name]):
                _numbers(axes, both.astype(float), real[name].to_numpy(), BLUE)
            else:
                _categories(axes, both, real[name])
        for place, (axes, title) in enumerate(zip(panels, ["Value", *names], strict=True)):
            axes.set_title(shorten(title, 32), loc="left", fontweight="bold", fontsize=10)
            ranks = [f"Proposal {n + 1}" * (place % across == 0) for n in range(len(proposals))]
            axes.set_yticks(range(len(proposals)), ranks)
            axes.set_ylim(len(proposals) - 0.5, -0.5)
        left_out = real.shape[1] - len(names)
        more = f" ({left_out} features that differ less are in the table)" * bool(left_out)
        figure.suptitle(f"Proposals to {shorten(aim, 80)}{more}", x=0.01, ha="left", fontsize=12)
        figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower left", ncols=3)
        yield figure


def _most_varied(proposed: pd.DataFrame, real: pd.DataFrame) -> list[str]:
    def variety(name: str) -> float:
        if pd.api.types.is_numeric_dtype(real[name]):
            return float(np.nan_to_num(proposed[name].std() / (real[name].std() or 1)))
        return float(proposed[name].nunique() > 1)

    kept = sorted(real, key=variety, reverse=True)[:MOST_FEATURES]
    return [name for name in real if name in kept]


def _numbers(axes: Axes, pairs: np.ndarray, real: Floats, color: str) -> None:
    counts, edges = np.histogram(real[np.isfinite(real)], BINS)
    _backdrop(axes, (edges[1:] + edges[:-1]) / 2, counts, edges[1] - edges[0], len(pairs))
    _pairs(axes, pairs, color)
    number_ticks(axes.xaxis, most=5)


def _categories(axes: Axes, pairs: np.ndarray, real: pd.Series) -> None:
    counts = real.value_counts()
    shown = list(dict.fromkeys(each for each in pairs.T.ravel() if not pd.isna(each)))
    others = [each for each in counts.index if each not in shown]
    shown += others[: max(MOST_CATEGORIES - len(shown), 0)]
    _backdrop(axes, range(len(shown)), counts.reindex(shown).fillna(0).to_numpy(), 0.8, len(pairs))
    places = {category: place for place, category in enumerate(shown)}
    _pairs(axes, np.array([[places.get(each, np.nan) for each in pair] for pair in pairs]), BLUE)
    slant: Style = {"rotation": 30, "ha": "right"} if len(shown) > 3 else {}
    axes.set_xticks(range(len(shown)), [shorten(each, 14) for each in shown], **slant)


def _backdrop(axes: Axes, places: ArrayLike, counts: np.ndarray, width: float, lines: int) -> None:
    heights = -0.95 * lines * counts / max(counts.max(), 1)
    axes.bar(places, heights, width, bottom=lines - 0.5, color=BACKDROP, label="all real rows")
    axes.grid(visible=False, axis="x")


def _pairs(axes: Axes, pairs: np.ndarray, color: str) -> None:
    lines = np.arange(len(pairs))
    axes.hlines(lines, *pairs.T, color=GREY, linewidth=1.5)
    ring: Style = {"markerfacecolor": "white", "markeredgewidth": 1.2, "markersize": 8}
    axes.plot(pairs[:, 1], lines, "o", color=INK, label="nearest real row", **ring)
    axes.plot(pairs[:, 0], lines, "o", color=color, label="proposal", markersize=6)
