"""Optuna's samplers and pruners, with their defaults except where a comment says why not."""

import warnings
from statistics import fmean

import optuna
from optuna import pruners, samplers

from benchmarks.strategies.peers.trainer import Trainer
from prefect_hpo.core.space import Choice, Params, Space

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)


def suggest(trial: optuna.Trial, space: Space) -> Params:
    params = {}
    for name, dimension in space.dimensions.items():
        if not space.is_active(name, params):
            continue
        if isinstance(dimension, Choice):
            params[name] = trial.suggest_categorical(name, dimension.values)
        else:
            draw = trial.suggest_int if dimension.integer else trial.suggest_float
            params[name] = draw(name, dimension.low, dimension.high, log=dimension.log)
    return params


def _whole_fits(trainer: Trainer, sampler: samplers.BaseSampler) -> None:
    study = optuna.create_study(sampler=sampler)
    study.optimize(
        lambda trial: trainer.train(suggest(trial, trainer.space)), trainer.benchmark.trials
    )


def tpe(trainer: Trainer) -> None:
    _whole_fits(trainer, samplers.TPESampler(seed=trainer.seed))


def gp(trainer: Trainer) -> None:
    _whole_fits(trainer, samplers.GPSampler(seed=trainer.seed))


def cma(trainer: Trainer) -> None:
    _whole_fits(trainer, samplers.CmaEsSampler(seed=trainer.seed, warn_independent_sampling=False))


def nsga2(trainer: Trainer) -> None:
    # The default population of 50 would leave it two generations.
    _whole_fits(trainer, samplers.NSGAIISampler(population_size=10, seed=trainer.seed))


def _pruned(trainer: Trainer, sampler: samplers.BaseSampler, pruner: pruners.BasePruner) -> None:
    # Steps count rungs as 1, 3, 9, ..., so that it compares trials at the same budgets as ours.
    def objective(trial: optuna.Trial) -> float:
        params, parent = suggest(trial, trainer.space), None
        for rung, budget in enumerate(trainer.rungs):
            loss, parent = trainer.train(params, budget, parent), trainer.latest
            trial.report(loss, 3**rung)
            if budget < trainer.rungs[-1] and trial.should_prune():
                raise optuna.TrialPruned
        return loss

    # Its Hyperband assigns brackets by a hash of the study's name.
    name = f"seed {trainer.seed}"
    optuna.create_study(sampler=sampler, pruner=pruner, study_name=name).optimize(objective)


def _brackets(trainer: Trainer) -> pruners.BasePruner:
    return pruners.HyperbandPruner(1, 3 ** (len(trainer.rungs) - 1), 3)


def halving(trainer: Trainer) -> None:
    _pruned(trainer, samplers.RandomSampler(trainer.seed), pruners.SuccessiveHalvingPruner(1, 3))


def hyperband(trainer: Trainer) -> None:
    _pruned(trainer, samplers.RandomSampler(trainer.seed), _brackets(trainer))


def tpe_hyperband(trainer: Trainer) -> None:
    _pruned(trainer, samplers.TPESampler(seed=trainer.seed), _brackets(trainer))


def wilcoxon(trainer: Trainer) -> None:
    """TPE with the pruner for instances."""

    def objective(trial: optuna.Trial) -> float:
        params, losses = suggest(trial, trainer.space), []
        for fold in range(trainer.benchmark.folds):
            losses.append(trainer.train(params, fold=fold))
            trial.report(losses[-1], fold)
            if trial.should_prune():
                # TPE learns from an estimate, which is put on the best trial's scale.
                best = study.best_trial
                paired = fmean(best.intermediate_values[each] for each in range(fold + 1))
                return best.value + max(fmean(losses) - paired, 1e-9)
        return fmean(losses)

    sampler = samplers.TPESampler(seed=trainer.seed)
    study = optuna.create_study(sampler=sampler, pruner=pruners.WilcoxonPruner())
    trainer.winner = lambda: study.best_params
    study.optimize(objective)
