"""The gradient strategies against their rivals, in CPU seconds that include compilation.

python -m benchmarks.gradients penalties | memory | gp | networks FOLDER [--seeds N]
"""

import argparse
import json
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from scipy.linalg import solve
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold

from benchmarks.planning import plan_of
from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.hpo_strategies.catalog import make_strategy
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.registry.packaging import FittedModel
from prefect_hpo.study.loading import load_function_study, load_study
from prefect_hpo.study.schema import Bilevel
from prefect_hpo.study.space_spec import parse_space

ROWS, TEST_ROWS, COLUMNS, USEFUL = 480, 5000, 200, 10
NETWORK_ROWS = 4000


def search(plan):
    """Runs a plan's jobs in this process, with no servers, and gives the ledger."""
    checkpoints = {}

    def run(job):
        result, checkpoints[job.number] = plan.work.run(job, checkpoints.pop(job.parent, None))
        return result

    return Simulation(plan.new_strategy(), run).run().ledger


def plan_for(table, **options):
    settings = {"name": "gradients", "workers": 1, "warm_start": False, "register": False}
    return plan_of(load_study(table, **settings, **options))


def tuned(plan):
    """The refitted winner, and the CPU seconds from a cold compiler to that model."""
    import jax

    from prefect_hpo.training.gradient.presets import _compiled

    jax.clear_caches()
    _compiled.cache_clear()
    began = time.process_time()
    ledger = search(plan)
    pickled, _ = plan.work.refit(ledger.schedule(ledger.ranked()[0]), plan.table.folds.split.search)
    return FittedModel.load(pickled).predictor, time.process_time() - began, ledger


def tpe_penalties(x, y, seconds, seed):
    """Optuna's TPE on five-fold ridge, from Gram matrices that are computed once."""
    began = time.process_time()

    def prepared(rows):
        centre, centred = x[rows].mean(axis=0), x[rows] - x[rows].mean(axis=0)
        return centred.T @ centred, centred.T @ y[rows], centre, y[rows].mean()

    def predict(parts, penalties, rows):
        gram, moment, centre, mean = parts
        return (rows - centre) @ solve(gram + np.diag(penalties), moment, assume_a="pos") + mean

    folds = [(prepared(a), b) for a, b in KFold(5, shuffle=True, random_state=seed).split(x)]

    def loss(trial):
        values = [trial.suggest_float(str(n), 1e-2, 1e5, log=True) for n in range(COLUMNS)]
        return np.mean([(predict(p, values, x[b]) - y[b]) ** 2 for p, b in folds])

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    # TPE starts where the descent does: at the best single penalty.
    single = RidgeCV(np.geomspace(1e-2, 1e5, 71)).fit(x, y).alpha_
    study.enqueue_trial({str(n): float(single) for n in range(COLUMNS)})
    while time.process_time() - began < seconds:
        study.optimize(loss, n_trials=5)
    best = [study.best_params[str(n)] for n in range(COLUMNS)]
    return lambda rows: predict(prepared(slice(None)), best, rows), len(study.trials)


def penalties(arguments):
    for seed in range(arguments.seeds):
        for useful in (USEFUL, COLUMNS):
            rng = np.random.default_rng(seed)
            x = rng.standard_normal((ROWS + TEST_ROWS, COLUMNS))
            y = x[:, :useful] @ rng.normal(0, (USEFUL / useful) ** 0.5, useful)
            y += rng.normal(0, 2, len(x))
            table = pd.DataFrame(x).add_prefix("x")
            options = {"target": "y", "strategy": "hypergradient", "holdout": 0, "seed": seed}
            model, seconds, _ = tuned(plan_for(table[:ROWS].assign(y=y[:ROWS]), **options))
            single = RidgeCV(np.geomspace(1e-2, 1e5, 71)).fit(x[:ROWS], y[:ROWS])
            answers = {
                "hypergradient": model.respond("predict", model.encode(table[ROWS:])),
                "single penalty": single.predict(x[ROWS:]),
            }
            if useful == USEFUL and seed < arguments.tpe_seeds:
                predict, trials = tpe_penalties(x[:ROWS], y[:ROWS], 10 * seconds, seed)
                answers[f"TPE, {trials} trials"] = predict(x[ROWS:])
            errors = (f"{k} {np.mean((v - y[ROWS:]) ** 2):.3f}" for k, v in answers.items())
            print(f"seed {seed}, {useful} useful, {seconds:.1f} s:", "; ".join(errors), flush=True)


def _peak_memory(method, training_steps):
    """A penalty for each of a 1,000 by 100 linear map's weights, trained by gradient descent."""
    from prefect_hpo.training.gradient.runtime import jax, jnp

    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 30, 1000)) / 1000**0.5
    data = x, x @ (rng.standard_normal((1000, 100)) * (rng.random((1000, 1)) < 0.05))

    def errors(weights, data, part):
        return ((data[0][part] @ weights - data[1][part]) ** 2).sum() / 2

    def training(weights, hyper, data):
        return errors(weights, data, 0) + (jnp.exp(hyper) * weights**2).sum() / 2

    def train(weights, hyper, data):
        def step(weights, _):
            return weights - 0.4 * jax.grad(training)(weights, hyper, data), None

        return jax.lax.scan(step, weights, length=training_steps)[0]

    zeros = np.zeros((1000, 100))
    losses = Bilevel(training, lambda w, h, d: errors(w, d, 1), zeros, zeros - 2, data, train=train)
    study = load_function_study(losses, strategy={"name": "hypergradient", "method": method})
    plan = plan_of(study.model_copy(update={"budget": type(study.budget)(max_budget=2)}))
    began = time.process_time()
    ledger = search(plan)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return ledger.result_of(ledger.ranked()[0]).loss, peak, time.process_time() - began


def memory(arguments):
    for method, steps in (("cg", 20), ("cg", 2000), ("reverse", 20), ("reverse", 500)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            loss, peak, seconds = fresh.submit(_peak_memory, method, steps).result()
        print(
            f"{method}, {steps} steps: {peak:.0f} MB, loss {loss:.2f}, {seconds:.1f} s", flush=True
        )


def _random_design(strategy, layers, rng):
    """A uniform draw from the choices that the strategy has."""
    from prefect_hpo.training.gradient import one_run

    if strategy == "darts":
        allowed = one_run.Darts().first(layers, 0)[1]
        return one_run.Darts().design(allowed + rng.random(allowed.shape))
    design = one_run.SelfTuning("stn").design(np.zeros((2, len(layers))))
    return design | {
        "dropout": rng.uniform(0, one_run.MOST_DROPOUT, len(layers)),
        "weight_decay": np.exp(rng.uniform(*np.log(one_run.DECAYS), len(layers))),
    }


def random_networks(plan, seconds, seed):
    """The holdout score of random search over the same choices, folds and training code."""
    import jax

    from prefect_hpo.training.fitting import TrainingRows
    from prefect_hpo.training.gradient.work import as_predictor

    work, split, rng = plan.work, plan.table.folds.split, np.random.default_rng(seed)
    jax.clear_caches()
    began, tried = time.process_time(), []
    learners = [work.fold_learner(fold) for fold in range(work.folds.count)]
    while time.process_time() - began < seconds:
        design = _random_design(plan.strategy_name, learners[0].network.weights, rng)
        result = work.score(each.network.estimator(design) for each in learners)
        tried.append((result.loss, design))
    training = TrainingRows(plan.table.dataset, work.model, split.search)
    best = min(tried, key=lambda each: each[0])
    estimator = work.learner_on(training, split.search).network.estimator(best[1])
    return as_predictor(training, estimator), len(tried)


def networks(arguments):
    manifest = json.loads((arguments.folder / "manifest.json").read_text())
    for entry in (each for each in manifest if each["name"] in arguments.tables):
        table = pd.read_parquet(arguments.folder / entry["file"])
        table = table.sample(min(len(table), NETWORK_ROWS), random_state=0)
        metric = "neg_mean_squared_error" if entry["task"] == "regression" else "neg_log_loss"
        for seed in range(arguments.seeds):
            for strategy in ("self_tuning", "darts"):
                options = {"strategy": strategy, "metric": metric, "seed": seed, "holdout": 0.5}
                plan = plan_for(table, target=entry["target"], cv=3, **options)
                ours, seconds, _ = tuned(plan)
                theirs, trials = random_networks(plan, 2 * seconds, seed)
                rows = plan.table.folds.split.holdout
                a, b = (-plan.table.metric.predictions(m, rows).score() for m in (ours, theirs))
                print(
                    f"{entry['name']}, seed {seed}: {strategy} {a:.4g} in {seconds:.1f} s; "
                    f"random {b:.4g} in twice that ({trials} trials)",
                    flush=True,
                )


def gp(arguments):
    """The regret on Branin after 15 evaluations."""
    space = parse_space({"x": {"low": -5.0, "high": 10.0}, "y": {"low": 0.0, "high": 15.0}})
    b, c, t = 5.1 / (4 * np.pi**2), 5 / np.pi, 10 * (1 - 1 / (8 * np.pi))

    def branin(job):
        x, y = job.params["x"], job.params["y"]
        inner = y - b * x * x + c * x - 6
        gradient = {"x": 2 * inner * (c - 2 * b * x) - t * np.sin(x), "y": 2 * inner}
        return Result(inner**2 + t * np.cos(x) + 10, gradient=gradient)

    for name in ("gradient_gp", "gp"):
        strategies = (make_strategy(name, Problem(space, n, 15)) for n in range(arguments.seeds))
        ledgers = (Simulation(each, branin).run().ledger for each in strategies)
        regrets = [each.result_of(each.leader).loss - 0.397887 for each in ledgers]
        print(f"{name}: median regret {np.median(regrets):.4f}", flush=True)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (penalties, memory, networks, gp)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", nargs="?", type=Path, help="Parquet tables and manifest.json")
    parser.add_argument("--tables", nargs="+", default=["spambase", "california"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tpe-seeds", type=int, default=1, help="How many seeds also run TPE")
    given = parser.parse_args()
    parts[given.part](given)
