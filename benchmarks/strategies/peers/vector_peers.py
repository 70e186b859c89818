"""Peers that search a box of numbers, which here is the space's unit cube."""

import tempfile

from benchmarks.strategies.peers.trainer import Trainer
from prefect_hpo.core.space import params_key


def scipy_de(trainer: Trainer) -> None:
    from scipy.optimize import differential_evolution
    from scipy.stats import qmc

    width = len(trainer.space.free)
    # The default of 15 members a dimension would leave it one to three generations.
    differential_evolution(
        lambda point: trainer.train(trainer.space.from_unit(point)),
        [(0, 1)] * width,
        init=qmc.LatinHypercube(width, rng=trainer.seed).random(10),
        tol=0,
        polish=False,
        rng=trainer.seed,
    )


def dehb(trainer: Trainer) -> None:
    """The authors' package. A promoted configuration continues from its checkpoint, as ours do."""
    from dehb import DEHB

    resource, checkpoints = trainer.benchmark.resource, {}
    with tempfile.TemporaryDirectory() as folder:
        optimizer = DEHB(
            dimensions=len(trainer.space.free),
            min_fidelity=resource.low,
            max_fidelity=resource.high,
            seed=trainer.seed,
            n_workers=1,
            output_path=folder,
            save_freq="end",
            log_level="ERROR",
        )
        while True:
            job = optimizer.ask()
            params = trainer.space.from_unit(job["config"])
            loss = trainer.train(
                params, round(job["fidelity"]), checkpoints.get(params_key(params))
            )
            checkpoints[params_key(params)] = trainer.latest
            optimizer.tell(job, {"fitness": loss, "cost": 0})
