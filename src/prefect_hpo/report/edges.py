"""Finds best values at the end of their range, where a wider range might do better."""

from typing import Any

import numpy as np
from scipy import stats

from prefect_hpo.core.dimensions import Dimension, Range
from prefect_hpo.core.text import shown
from prefect_hpo.report.standings import Standings

AT_EDGE = 0.05
NEAR_EDGE = 0.1
LEAST_TRIALS = 8
LUCK = 0.01


def edge_cautions(standings: Standings) -> list[str]:
    """An idle parameter often wins at an edge by chance, so scores must also improve toward it."""
    cautions = []
    for name, value in standings.best.params.items():
        dimension = standings.space.dimensions.get(name)
        if dimension is None or (ends := _ends(dimension)) is None:
            continue
        place = _place(dimension, ends, value)
        is_top = place > 0.5
        end, distance = ends[is_top], min(place, 1 - place)
        is_fixed = standings.header.kind == "table" and _is_natural(dimension, ends, is_top)
        if distance > NEAR_EDGE or is_fixed:
            continue
        places = [
            _place(dimension, ends, trial.params[name]) if name in trial.params else np.nan
            for trial in standings.cohort.trials
        ]
        distances = abs(np.array(places) - is_top)
        is_bracketed = distance > AT_EDGE and (distances < distance).sum() > 1
        if not is_bracketed and _improves_toward_edge(standings, name, distances):
            cautions.append(
                f"The best {name}, {shown(value)}, is {'near' if value != end else 'at'} the "
                f"{'top' if is_top else 'bottom'} of its range ({shown(ends[0])} to "
                f"{shown(ends[1])}), and scores improve toward it. Widen the range in `space`."
            )
    return cautions


def _ends(dimension: Dimension) -> tuple[Any, Any] | None:
    """Lists of numbers count as ranges, as in a grid."""
    if dimension.size < 3:
        return None
    if isinstance(dimension, Range):
        return dimension.snap(dimension.low), dimension.snap(dimension.high)
    values: list[Any] = dimension.values
    return (min(values), max(values)) if {type(v) for v in values} <= {int, float} else None


def _place(dimension: Dimension, ends: tuple[Any, Any], value: Any) -> float:
    if not isinstance(dimension, Range):
        values: list[Any] = dimension.values
        return sorted(values).index(value) / (dimension.size - 1)
    low, at, high = (np.log if dimension.log else np.array)([ends[0], value, ends[1]])
    return float((at - low) / (high - low))


def _is_natural(dimension: Dimension, ends: tuple[Any, Any], is_top: bool) -> bool:
    """Estimators' shares stop at 0 and 1, and their counts at 1 or 2."""
    low, high = ends
    if is_top:
        return bool(high == 1 and low >= 0 and not getattr(dimension, "log", False))
    return bool(low == 0 or (isinstance(low, int) and low in (1, 2)))


def _improves_toward_edge(standings: Standings, name: str, distances: Any) -> bool:
    """Tests the slope at the edge in a regression of rank on every parameter.

    A sampler settles on some value of an idle parameter while it improves the others, so the
    others and the trial's number are held fixed.
    """
    cohort, active = standings.cohort, np.isfinite(distances)
    if (count := int(active.sum())) < LEAST_TRIALS:
        return False
    x, meanings = standings.design
    others = x[:, [each != name for each, _ in meanings]]
    order = np.array([trial.number for trial in cohort.trials])
    # Terms in order of need, as many as the trials can pay for.
    terms = [distances, np.ones(len(x)), distances**2, *others.T, *others.T**2, order]
    terms_used = np.column_stack(terms[: count // 2])[active]
    inverse, ranks = np.linalg.pinv(terms_used), cohort.ranks[active]
    slopes = inverse @ ranks
    freedom = count - np.linalg.matrix_rank(terms_used)
    noise = np.sqrt(np.sum((ranks - terms_used @ slopes) ** 2) / freedom)
    error = max(noise, 1e-9) * np.linalg.norm(inverse[0])
    return bool(slopes[0] > stats.t.isf(LUCK, freedom) * error)
