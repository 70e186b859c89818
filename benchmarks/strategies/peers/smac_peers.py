"""SMAC3's random forest search, with the defaults of its hyperparameter facade."""

import tempfile
from pathlib import Path

from ConfigSpace import ConfigurationSpace
from smac import HyperparameterOptimizationFacade, Scenario
from smac.runhistory import TrialValue

from benchmarks.strategies.peers.trainer import Trainer


def forest(trainer: Trainer) -> None:
    names = trainer.space.free
    cube = ConfigurationSpace(dict.fromkeys(names, (0.0, 1.0)), seed=trainer.seed)
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(
            cube,
            output_directory=Path(folder),
            deterministic=True,
            n_trials=trainer.benchmark.trials,
            seed=trainer.seed,
        )
        smac = HyperparameterOptimizationFacade(scenario, lambda config, seed: 0, logging_level=40)
        for _ in range(scenario.n_trials):
            asked = smac.ask()
            loss = trainer.train(trainer.space.from_unit([asked.config[name] for name in names]))
            smac.tell(asked, TrialValue(loss), save=False)
