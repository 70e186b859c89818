"""Strategies that stop weak trials early."""

STRATEGIES: dict[str, tuple[str, str]] = {
    "successive_halving": (
        "successive_halving:SuccessiveHalving",
        "Trains many trials briefly, and the best of them for longer",
    ),
    "asha": ("asha:Asha", "Asynchronous successive halving: promotes as results arrive"),
    "hyperband": ("hyperband:Hyperband", "Successive halving from each starting budget in turn"),
    "bohb": ("bohb:Bohb", "Hyperband that draws new trials from the density of good ones"),
    "dehb": ("dehb:Dehb", "Hyperband with a differential-evolution population at each budget"),
    "irace": ("irace:Irace", "Races trials fold by fold, and drops those that a test finds worse"),
}
