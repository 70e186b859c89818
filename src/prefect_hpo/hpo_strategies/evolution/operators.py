"""Ways to make a new unit vector from others."""

import numpy as np

from prefect_hpo.core.space import Floats


def rand_1_bin(
    target: Floats, parents: Floats, rng: np.random.Generator, mutation: float, crossover: float
) -> Floats:
    """Differential evolution's rand/1/bin challenger to `target` (Storn and Price, 1997).

    Three distinct rows of `parents`, which should not hold `target`, give the mutant
    a + mutation * (b - c); random points stand in for any that are missing. Each coordinate comes
    from the mutant with probability `crossover`, and at least one does.
    """
    width = len(target)
    stand_ins = rng.random((max(3 - len(parents), 0), width))
    pool = np.vstack([*parents, *stand_ins])
    base, plus, minus = pool[rng.choice(len(pool), 3, replace=False)]
    mutant = base + mutation * (plus - minus)
    # Clipping would pile points onto the bounds; this lands between the base and the bound.
    bound = np.clip(mutant, 0, 1)
    mutant = np.where(mutant == bound, mutant, base + rng.random(width) * (bound - base))
    crossed = rng.random(width) < crossover
    crossed[rng.integers(width)] = True
    return np.where(crossed, mutant, target)
