"""Samplers that fit a model to the results so far."""

STRATEGIES: dict[str, tuple[str, str]] = {
    "tpe": ("tpe:Tpe", "Where good trials are dense and bad ones sparse, by Optuna"),
}
