"""Normal steps that stay inside the unit cube."""

import numpy as np
from scipy.special import ndtr, ndtri

from prefect_hpo.core.space import Floats


def normal_within_unit(centres: Floats, widths: Floats | float, rng: np.random.Generator) -> Floats:
    """Truncated normal draws. `scipy.stats.truncnorm` would cost more than a whole suggestion."""
    quantiles = rng.uniform(ndtr(-centres / widths), ndtr((1 - centres) / widths))
    return np.asarray(np.clip(centres + widths * ndtri(quantiles), 0, 1))
