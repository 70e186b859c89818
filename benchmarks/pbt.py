"""PBT against random search and Syne Tune's PBT, on a NumPy network, at equal epochs of training.

./run uv run --no-project --with syne-tune python -m benchmarks.pbt
"""

import argparse
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from itertools import count

import numpy as np
from sklearn.datasets import load_digits, make_friedman1

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem, Resource
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.space_spec import parse_space

EPOCHS, HIDDEN, BATCH, TRAINING_ROWS = 20, 48, 32, 512
RANGES = {"rate": (1e-3, 1.0), "friction": (0.02, 1.0), "decay": (1e-6, 0.1)}
SPACE = parse_space(
    {n: {"low": low, "high": high, "log": True} for n, (low, high) in RANGES.items()}
)


@dataclass(frozen=True)
class Checkpoint:
    epoch: int
    weights: list
    velocities: list


class Network:
    """One hidden layer, trained by SGD with momentum 1 - `friction`, on one seed's split."""

    def __init__(self, task, seed):
        if task == "digits":
            x, labels = load_digits(return_X_y=True)
            x, y = x / 8 - 1, np.eye(10)[labels]
        else:
            x, y = make_friedman1(1800, noise=0.5, random_state=seed)
            x, y = 2 * x - 1, ((y - y.mean()) / y.std())[:, None]
        self.classifies, self.seed, self.epochs_spent = task == "digits", seed, 0
        rows = np.random.default_rng(seed).permutation(len(x))
        parts = [rows[:TRAINING_ROWS], *np.array_split(rows[TRAINING_ROWS:], 2)]
        self.training, self.validation, self.test = ((x[part], y[part]) for part in parts)

    def untrained(self):
        rng, (x, y) = np.random.default_rng(self.seed), self.training
        weights = []
        for shape in ((x.shape[1], HIDDEN), (HIDDEN, y.shape[1])):
            weights += [rng.normal(0, shape[0] ** -0.5, shape), np.zeros(shape[1])]
        return Checkpoint(0, weights, [np.zeros_like(each) for each in weights])

    def _forward(self, weights, x):
        hidden = np.maximum(x @ weights[0] + weights[1], 0)
        output = hidden @ weights[2] + weights[3]
        if self.classifies:
            output = np.exp(output - output.max(axis=1, keepdims=True))
            output /= output.sum(axis=1, keepdims=True)
        return hidden, output

    def train(self, start, params, until):
        weights, velocities = (
            [a.copy() for a in each] for each in (start.weights, start.velocities)
        )
        x, y = self.training
        for epoch in range(start.epoch, until):
            self.epochs_spent += 1
            order = np.random.default_rng([self.seed, epoch]).permutation(len(x))
            for rows in order.reshape(-1, BATCH):
                hidden, output = self._forward(weights, inputs := x[rows])
                error = (output - y[rows]) / BATCH
                back = error @ weights[2].T * (hidden > 0)
                gradients = inputs.T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)
                for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
                    velocity *= 1 - params["friction"]
                    velocity += gradient + params["decay"] * weight
                    weight -= params["rate"] * velocity
        return Checkpoint(until, weights, velocities)

    def loss(self, checkpoint, rows):
        """Log loss or squared error; infinite where training diverged."""
        (_, output), y = self._forward(checkpoint.weights, rows[0]), rows[1]
        errors = -np.log((output * y).sum(axis=1)) if self.classifies else (output - y) ** 2
        return float(errors.mean()) if np.isfinite(errors.mean()) else np.inf


def ours(name, network, trials):
    """The winner's checkpoint, and the epochs in a step of the search."""
    checkpoints = {None: network.untrained()}

    def objective(job):
        checkpoints[job.number] = network.train(checkpoints[job.parent], job.params, job.budget)
        return Result(network.loss(checkpoints[job.number], network.validation))

    problem = Problem(SPACE, network.seed, trials, resource=Resource(high=EPOCHS))
    ledger = Simulation(make_strategy(name, problem), objective).run().ledger
    return checkpoints[ledger.ranked()[0].scored[-1][0].number], ledger.jobs[0].budget


def syne_tune(network, population, interval):
    """Its scheduler, with a worker for each member; the workers take turns at one epoch each."""
    from syne_tune.backend.trial_status import Trial
    from syne_tune.config_space import loguniform
    from syne_tune.optimizer.schedulers.pbt import PopulationBasedTraining

    np.random.seed(network.seed)  # noqa: NPY002 - its searcher draws from the global state
    scheduler = PopulationBasedTraining(
        {name: loguniform(*ends) for name, ends in RANGES.items()},
        metric="loss",
        time_attr="epoch",
        max_t=EPOCHS,
        random_seed=network.seed,
        population_size=population,
        perturbation_interval=interval,
    )
    checkpoints, numbers = {None: network.untrained()}, count()

    def start():
        suggestion = scheduler.suggest()
        trial = Trial(next(numbers), suggestion.config, datetime.min)
        checkpoints[trial.trial_id] = checkpoints[suggestion.checkpoint_trial_id]
        scheduler.on_trial_add(trial)
        return trial

    members, whole = deque(start() for _ in range(population)), []
    while members:
        trial = members.popleft()
        before = checkpoints[trial.trial_id]
        after = checkpoints[trial.trial_id] = network.train(before, trial.config, before.epoch + 1)
        report = {"epoch": after.epoch, "loss": network.loss(after, network.validation)}
        stopped = scheduler.on_trial_result(trial, report) == "STOP"
        if after.epoch == EPOCHS:
            whole.append(after)
        else:
            members.append(start() if stopped else trial)
    return min(whole, key=lambda each: network.loss(each, network.validation))


def compare(task, trials, seed):
    """Three winners' test losses, the population, and Syne Tune's epochs relative to ours."""
    network = Network(task, seed)
    winner, interval = ours("pbt", network, trials)
    # A member that diverges may leave a place empty; rounding up favours the others.
    population = -(-network.epochs_spent // EPOCHS)
    winners = [winner, ours("random", network, population)[0]]
    network.epochs_spent = 0
    winners.append(syne_tune(network, population, interval))
    share = network.epochs_spent / (population * EPOCHS)
    return [*(network.loss(each, network.test) for each in winners), population, share]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    print("| Task | Trials | Members | `pbt` | Random search | Syne Tune PBT | Seeds won |")
    print("|---|---|---|---|---|---|---|")
    spent = []
    for task in ("friedman", "digits"):
        for trials in (30, 100):
            with np.errstate(all="ignore"):
                *losses, members, shares = np.transpose(
                    [compare(task, trials, seed) for seed in seeds]
                )
            means = [f"{x.mean():.4f} ± {x.std(ddof=1) / len(x) ** 0.5:.4f}" for x in losses]
            wins = " and ".join(str((losses[0] < other).sum()) for other in losses[1:])
            print(f"| {task} | {trials} | {members.max():.0f} | {' | '.join(means)} | {wins} |")
            spent.append(shares.mean())
    print(f"\nSyne Tune trained {np.mean(spent):.2f} times as many epochs.")


if __name__ == "__main__":
    main()
