"""Finds a search score that is well above the holdout's."""

# In halves of the holdout's 95% interval. The search's own noise widens the gap a little too.
BEYOND_NOISE = 1.4
LEAST_SHARE_OF_SKILL = 0.05


def optimism_cautions(
    searched: float, holdout: float, interval: tuple[float, float] | None, dummy: float
) -> list[str]:
    """On a large table a trifling gap is beyond noise, so it must also be a share of the skill."""
    if interval is None:
        return []
    gap, noise = searched - holdout, max(interval[1] - holdout, (interval[1] - interval[0]) / 2)
    if gap <= max(BEYOND_NOISE * noise, LEAST_SHARE_OF_SKILL * abs(searched - dummy)):
        return []
    return [
        f"The search score, {searched:.4g}, is well above the holdout's, {holdout:.4g}. Either the "
        "search fitted the folds' noise, or the holdout's rows differ from the rest, as under "
        "drift. Expect the holdout's score."
    ]
