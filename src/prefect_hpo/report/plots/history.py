"""The study across its retunes."""

import math
import time

import numpy as np

from prefect_hpo.report.plots import canvas
from prefect_hpo.report.plots.canvas import BLUE, GREY, ORANGE, Picture
from prefect_hpo.report.retunes import Retune

MOST_DATES = 9
_NOT_PROMOTED = ("rejected", "held")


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
        canvas.strands(axes, spans, color, "", linewidth=1.6)
        axes.plot(*np.array([(x, r.score) for x, r in members]).T, "o", color=color, label=label)
    faced = [(x, r.champion_score) for x, r in enumerate(retunes) if r.champion_score is not None]
    if faced:
        style = {"markersize": 13, "markeredgewidth": 2, "label": "the champion that it faced"}
        axes.plot(*np.array(faced).T, "_", color=ORANGE, **style)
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
    return canvas.finished(axes, "History of the study", caption)
