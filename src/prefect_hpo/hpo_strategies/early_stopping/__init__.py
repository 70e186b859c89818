"""Strategies that stop weak trials early."""

STRATEGIES: dict[str, tuple[str, str]] = {
    "asha": ("asha:Asha", "Asynchronous successive halving: promotes as results arrive"),
}
