"""Samplers that fit a model to the results so far."""

STRATEGIES: dict[str, tuple[str, str]] = {
    "tpe": ("tpe:Tpe", "Where good trials are dense and bad ones sparse, by Optuna"),
    "gp": ("gp:Gp", "Bayesian optimisation with a Gaussian process"),
    "forest": ("forest:Forest", "Bayesian optimisation with a forest, as in SMAC"),
    "ensemble": ("ensemble:Ensemble", "A GP, a forest and networks, weighted by their accuracy"),
    "rbf": ("rbf:Rbf", "DYCORS: a cubic interpolant, searched near the best trial"),
    "harmonica": ("harmonica:Harmonica", "Finds the few bits that matter, and fixes them"),
    "precedent_tree": (
        "precedent_tree:PrecedentTree",
        "Searches the best leaves of a tree of known results, and reports them as rules",
    ),
    "precedent_neural": (
        "precedent_neural:PrecedentNeural",
        "Descends the input gradient of networks fitted to known results",
    ),
}
