"""Strategies that breed configurations from the good ones so far."""

STRATEGIES: dict[str, tuple[str, str]] = {
    "genetic": ("genetic:Genetic", "Crosses and mutates the best trials; suits mixed spaces"),
    "differential_evolution": (
        "differential:DifferentialEvolution",
        "Steps by the differences between good trials (rand/1/bin)",
    ),
    "cma_es": ("cma_es:CmaEs", "Adapts a normal distribution to the shape of the good region"),
    "lineage": ("lineage:Lineage", "Separate families climb to several distinct optima"),
    "pbt": ("pbt:Pbt", "Population-based training: weak members copy strong ones' weights"),
}
