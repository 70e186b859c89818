"""Hyperband (Li and others, 2018)."""

from prefect_hpo.hpo_strategies.early_stopping.successive_halving import SuccessiveHalving


def bracket_sizes(halvings: int, eta: int) -> list[int]:
    """The paper's formula, which gives every bracket about the same cost, rounded up."""
    return [-(-(halvings + 1) * eta**s // (s + 1)) for s in range(halvings, -1, -1)]


class Hyperband(SuccessiveHalving):
    """Hedges against misleading early scores: each bracket starts one rung above the last."""

    def cycle(self, halvings: int) -> list[int]:
        return bracket_sizes(halvings, self.eta)
