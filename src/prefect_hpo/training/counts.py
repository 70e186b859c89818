"""Reads a model's best iteration count from one fit on each fold, so that it is not searched."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from prefect_hpo.core.dimensions import Range
from prefect_hpo.study.models import Model
from prefect_hpo.training.fitting import USUAL_BATCH, final_step
from prefect_hpo.training.growth import growth_of
from prefect_hpo.training.watching import Watcher, watcher_of

STEP = 1.25
PATIENCE = 1.3
LEAST_PATIENCE = 10
# On a small table an epoch is one step of the optimiser. A score after ten steps is luck, which
# the final fit does not repeat.
LEAST_STEPS = 30
SLOPE_SPAN = 1.5

Curve = dict[int, float]


@dataclass(frozen=True)
class Counting:
    """Folds are scored at `counts`. The final fit takes the best of them, or `final` if set."""

    parameter: str
    counts: tuple[int, ...]
    watcher: Watcher | None = None
    final: int | None = None

    def including(self, count: int) -> "Counting":
        if self.watcher is None:
            return self
        return replace(self, counts=tuple(sorted({*self.counts, count})))


def counting_of(model: Model, rows: int, fold_rows: int, metric: str) -> Counting | None:
    """`None` where the count is fixed, or has to be searched like any other parameter."""
    growth = growth_of(model.estimator)
    if growth is None or (parameter := growth.parameter) is None:
        return None
    space, prefix = model.space, parameter[: -len(parameter.rpartition("__")[2])]
    searched = space.dimensions.get(parameter)
    if not isinstance(searched, Range) or not searched.integer or searched.size == 1:
        return None
    conditions = space.conditions
    if conditions[parameter] or any(parameter in each for each in conditions.values()):
        return None
    # In a finite space, two trials could differ in nothing but the count that they both ignore.
    if prefix[:-2] in space.dimensions or math.isfinite(space.without(parameter).size):
        return None
    low, high = int(searched.low), int(searched.snap(searched.high))
    if model.has_default_space and model.preset and model.preset.averages:
        # Half the trees rank configurations as well, unless a class with no vote costs dearly.
        return Counting(parameter, (low if "log_loss" in metric else low // 2,), final=high)
    own = [name.removeprefix(prefix) for name in space.dimensions if name.startswith(prefix)]
    if (watcher := watcher_of(final_step(model.estimator), rows, own)) is None:
        return None
    if growth.style == "epochs":
        epochs = math.ceil(LEAST_STEPS / math.ceil(fold_rows / USUAL_BATCH))
        low = max(low, int(searched.snap(min(epochs, high // 2))))
    ladder = np.geomspace(low, high, math.ceil(math.log(high / low, STEP)) + 1)
    rounded = (count if count < 10 else 5 * round(count / 5) for count in ladder)
    counts = {low, high, *(int(searched.snap(count)) for count in rounded)}
    return Counting(parameter, tuple(sorted(counts)), watcher)


def mean_curve(curves: Sequence[Curve]) -> Curve:
    """Over the counts of the last curve, which all the others have reached."""
    return {count: fmean(each[count] for each in curves) for count in curves[-1]}


def best_count(curve: Curve) -> int:
    return min(curve, key=lambda count: (math.isnan(curve[count]), curve[count]))


def is_over(curve: Curve, most: int, bar: float | None) -> bool:
    """Whether the loss has stopped falling, or at its pace stays above `bar` up to `most`."""
    latest, best = max(curve), best_count(curve)
    if latest >= PATIENCE * best + LEAST_PATIENCE:
        return True
    earlier = [count for count in curve if count * SLOPE_SPAN <= latest]
    if bar is None or not earlier or curve[best] <= bar:
        return False
    slope = (curve[earlier[-1]] - curve[latest]) / math.log(latest / earlier[-1])
    return curve[latest] - slope * math.log(most / latest) > bar
