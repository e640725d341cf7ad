"""A search's settings as Optuna's distributions, samplers and pruners."""

import warnings
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from routelab.config.arms import shown
from routelab.config.search import MAX_TRIALS, Parameter, SearchSettings

RANDOM_TRIALS = 8  # before TPE trusts its model, and before the median rule prunes half as many


def stored(value: Any) -> Any:
    """Optuna keeps scalars only, so a list such as train.milestones is kept as its text."""
    return shown(value) if isinstance(value, list | dict) else value


def distribution(parameter: Parameter) -> BaseDistribution:
    if parameter.kind == "choice":
        return CategoricalDistribution([stored(value) for value in parameter.values])
    low, high = parameter.values
    if parameter.kind in ("int", "log_int"):
        return IntDistribution(low, high, log=parameter.logarithmic, step=parameter.step)
    return FloatDistribution(low, high, log=parameter.logarithmic)


def suggest(trial: optuna.Trial, name: str, parameter: Parameter) -> Any:
    if parameter.kind == "choice":
        labels = [stored(value) for value in parameter.values]
        return parameter.values[labels.index(trial.suggest_categorical(name, labels))]
    low, high = parameter.values
    if parameter.kind in ("int", "log_int"):
        return trial.suggest_int(name, low, high, log=parameter.logarithmic, step=parameter.step)
    return trial.suggest_float(name, low, high, log=parameter.logarithmic)


def sampler(
    settings: SearchSettings, space: dict[str, Parameter], number: int
) -> optuna.samplers.BaseSampler:
    """One per trial: a sampler's random state is not stored, so a relaunch would repeat its draws."""
    seed = (settings.seed * MAX_TRIALS + number) % 2**32
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        if settings.sampler == "qmc":
            return _WholeSpaceQMC(space, settings.seed)
        if settings.sampler == "random":
            return optuna.samplers.RandomSampler(seed)
        # The constant liar steers away from running trials. Groups model conditional parameters.
        return optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=RANDOM_TRIALS, multivariate=True, group=True, constant_liar=True
        )


def pruner(settings: SearchSettings, points: int) -> optuna.pruners.BasePruner:
    """Steps are validation points, which lie at the same shares of the budget in every trial."""
    if settings.pruner == "halving":
        return optuna.pruners.SuccessiveHalvingPruner(settings.grace, settings.reduction)
    if settings.pruner == "hyperband":
        return optuna.pruners.HyperbandPruner(settings.grace, points, settings.reduction)
    if settings.pruner == "median":
        return optuna.pruners.MedianPruner(n_startup_trials=RANDOM_TRIALS // 2, n_warmup_steps=settings.grace)
    return optuna.pruners.NopPruner()


class _WholeSpaceQMC(optuna.samplers.QMCSampler):
    """Optuna takes the dimensions from the first trial, which may lack conditional parameters."""

    def __init__(self, space: dict[str, Parameter], seed: int) -> None:
        super().__init__(scramble=True, seed=seed)
        self._space = {name: distribution(parameter) for name, parameter in space.items()}

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, BaseDistribution]:
        return self._space
