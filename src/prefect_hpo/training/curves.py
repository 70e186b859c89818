"""The learning curve that one boosted fit holds, read from its stages."""

from typing import Any

from prefect_hpo.data.predictor import Predictor
from prefect_hpo.data.scoring import Metric, Predictions
from prefect_hpo.data.splits import Rows

CURVE_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)


def staged_losses(
    metric: Metric, predictor: Predictor, rows: Rows, encoded: Any
) -> dict[int, float]:
    """Losses at a few iteration counts below `iterations_of`, where the estimator has stages."""
    method = next((each for each in metric.methods if predictor.offers(each)), None)
    stages = getattr(predictor.estimator, f"staged_{method}", None)
    total = iterations_of(predictor)
    wanted = {round(total * share) for share in CURVE_SHARES} - {0, total}
    if method is None or stages is None or not wanted or not metric.named:
        return {}
    losses = {}
    for count, output in zip(range(1, max(wanted) + 1), stages(encoded), strict=False):
        if count in wanted:
            answer = {method: predictor.translate(method, output.squeeze())}
            losses[count] = -Predictions(metric, predictor, rows, answer.__getitem__).score()
    return losses


def iterations_of(predictor: Predictor) -> int:
    estimator = predictor.estimator
    if not hasattr(estimator, "staged_predict"):
        return 0
    return int(getattr(estimator, "n_iter_", 0) or len(getattr(estimator, "estimators_", ())))
