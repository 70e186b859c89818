"""What a fitted model costs to keep and to call, for objectives and constraints."""

import timeit
from collections.abc import Callable, Collection

import cloudpickle
import numpy as np
import pandas as pd

from prefect_hpo.data.predictor import Predictor

BATCH_ROWS = 1000
TIMINGS = 3


def _milliseconds(predictor: Predictor, features: pd.DataFrame, count: int) -> float:
    rows = features.iloc[np.arange(count) % len(features)]

    def predict() -> None:
        predictor.respond("predict", predictor.encode(rows))

    # The quickest of a few calls is the least disturbed by other workers.
    return 1000 * min(timeit.repeat(predict, number=1, repeat=TIMINGS))


MEASURES: dict[str, Callable[[Predictor, pd.DataFrame], float]] = {
    "latency_ms": lambda predictor, features: _milliseconds(predictor, features, 1),
    "batch_ms": lambda predictor, features: _milliseconds(predictor, features, BATCH_ROWS),
    "size_mb": lambda predictor, _: len(cloudpickle.dumps(vars(predictor))) / 1e6,
}


def measure(
    names: Collection[str], predictor: Predictor, features: pd.DataFrame
) -> dict[str, float]:
    return {name: MEASURES[name](predictor, features) for name in names}
