"""The default strategy, which suits itself to the model, the table and the budget."""

STRATEGIES: dict[str, tuple[str, str]] = {
    "auto": (
        "auto:Auto",
        "A cost-aware Gaussian process that knows other tables, and a race over folds",
    ),
}
