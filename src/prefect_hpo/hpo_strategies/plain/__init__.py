"""Strategies that learn nothing from results."""

STRATEGIES: dict[str, tuple[str, str]] = {
    "manual": ("manual:Manual", "Only the configurations listed under `start`"),
    "grid": ("grid:Grid", "Every combination once; ranges are cut into points"),
    "random": ("random:Random", "Independent draws from the priors, or a Sobol sequence"),
}
