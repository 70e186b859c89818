"""Strategies that use the gradient of the validation loss in the hyperparameters."""

STRATEGIES: dict[str, tuple[str, str]] = {
    "hypergradient": (
        "descent:Hypergradient",
        "Descends the validation loss in thousands of hyperparameters at once",
    ),
    "gradient_gp": ("gradient_gp:GradientGp", "Bayesian optimisation that observes gradients too"),
    "self_tuning": (
        "descent:SelfTuning",
        "Learns a network's dropout and weight decay in one training run, by a hypernetwork",
    ),
    "darts": ("descent:Darts", "Learns a network's layers and activations as a softmax mixture"),
}
