"""Strong concrete mixes that could exist: `python examples/concrete.py TABLE`.

TABLE is I-Cheng Yeh's Concrete Compressive Strength data, from the UCI repository, with the
columns below, `age` in days and `strength` in MPa.
"""

import sys

from prefect_hpo import outcome, tune

INGREDIENTS = [
    *("cement", "slag", "fly_ash", "water", "superplasticizer"),
    *("coarse_aggregate", "fine_aggregate"),
]
NETWORK = {
    "hidden_layer_sizes": [[32, 32, 32]],
    "max_iter": 300,
    "learning_rate_init": 0.003,
    "alpha": {"low": 0.03, "high": 3.0, "log": True},
}


def train(table):
    settings = {"model": "mlp", "space": NETWORK, "strategy": "random", "trials": 4, "cv": 3}
    return tune(table, name="concrete", target="strength", **settings)


def mixes(table, **options):
    """The largest areas under the curve of strength over a mix's first year."""
    return outcome("concrete", reference=table, curve={"over": "age"}, **options)


def densities(result):
    """In kg/m³, since each ingredient is given for a cubic metre."""
    return [sum(each["inputs"][name] for name in INGREDIENTS) for each in result.proposals]


if __name__ == "__main__":
    train(table := sys.argv[1])
    for penalty in ("none", "near_data"):
        weights = [round(each) for each in densities(mixes(table, penalty=penalty))]
        print(f"With penalty={penalty}, the mixes weigh {weights} kg/m³.")
