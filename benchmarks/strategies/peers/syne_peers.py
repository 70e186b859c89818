"""Syne Tune's schedulers, driven directly."""

import logging
from collections import deque
from datetime import datetime
from itertools import count

import numpy as np
from syne_tune import config_space as domains
from syne_tune.backend.trial_status import Trial
from syne_tune.optimizer.baselines import ASHA, BOHB
from syne_tune.optimizer.scheduler import SchedulerDecision
from syne_tune.optimizer.schedulers.pbt import PopulationBasedTraining

from benchmarks.strategies.peers.trainer import Trainer
from prefect_hpo.core.space import Choice, Dimension

# The best of seven settings tried on the schedule problem.
PBT_MEMBERS, PBT_STEPS = 16, 25

logging.getLogger("syne_tune").setLevel(logging.ERROR)


def _domain(dimension: Dimension) -> domains.Domain:
    if isinstance(dimension, Choice):
        return domains.choice(dimension.values)
    if dimension.integer:
        kind = domains.lograndint if dimension.log else domains.randint
    else:
        kind = domains.loguniform if dimension.log else domains.uniform
    return kind(dimension.low, dimension.high)


def _scheduler(kind: type, trainer: Trainer, **options):
    np.random.seed(trainer.seed)  # noqa: NPY002
    space = {name: _domain(each) for name, each in trainer.space.dimensions.items()}
    return kind(space, metric="loss", time_attr="step", random_seed=trainer.seed, **options)


def _halving(kind: type, trainer: Trainer) -> None:
    # Steps count rungs as 1, 3, 9, ..., so that it compares trials at the same budgets as ours.
    scheduler = _scheduler(kind, trainer, max_t=3 ** (len(trainer.rungs) - 1))
    for number in count():
        trial, parent = Trial(number, scheduler.suggest().config, datetime.min), None
        scheduler.on_trial_add(trial)
        for rung, budget in enumerate(trainer.rungs):
            loss = trainer.train(trainer.space.adapt(trial.config), budget, parent)
            parent, result = trainer.latest, {"loss": loss, "step": 3**rung}
            if scheduler.on_trial_result(trial, result) == SchedulerDecision.STOP:
                break


def asha(trainer: Trainer) -> None:
    _halving(ASHA, trainer)


def bohb(trainer: Trainer) -> None:
    _halving(BOHB, trainer)


def pbt(trainer: Trainer) -> None:
    """Members take turns, as they would run side by side with a worker each."""
    full = trainer.benchmark.resource.high
    stride, numbers, checkpoints = full // PBT_STEPS, count(), {None: (0, None)}
    scheduler = _scheduler(
        PopulationBasedTraining,
        trainer,
        max_t=full,
        population_size=PBT_MEMBERS,
        perturbation_interval=stride,
    )

    def start() -> Trial:
        suggestion = scheduler.suggest()
        trial = Trial(next(numbers), suggestion.config, datetime.min)
        checkpoints[trial.trial_id] = checkpoints[suggestion.checkpoint_trial_id]
        scheduler.on_trial_add(trial)
        return trial

    members = deque(start() for _ in range(PBT_MEMBERS))
    while True:
        trial = members.popleft()
        done, parent = checkpoints[trial.trial_id]
        budget = min(done + stride, full)
        loss = trainer.train(trainer.space.adapt(trial.config), budget, parent)
        checkpoints[trial.trial_id] = budget, trainer.latest
        decision = scheduler.on_trial_result(trial, {"loss": loss, "step": budget})
        members.append(start() if decision == SchedulerDecision.STOP else trial)
