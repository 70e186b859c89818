"""The default strategy, which suits itself to the model, the table and the budget."""

STRATEGIES: dict[str, tuple[str, str]] = {
    "auto": (
        "auto:Auto",
        "Known good starts, a race over folds, and a cost-aware Gaussian process",
    ),
}
