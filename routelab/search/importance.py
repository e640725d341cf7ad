"""Which parameters decide whether a trial does well."""

import warnings

import optuna

from routelab.config.search import Parameter
from routelab.search.strategies import distribution, stored
from routelab.study.records import TrialRecord

MIN_TRIALS = 8
GOOD_SHARE = 0.25


def importances(trials: list[TrialRecord], space: dict[str, Parameter]) -> dict[str, float]:
    """Shares that sum to one, by PED-ANOVA: how the best quarter's values differ from all trials'.

    Pruning leaves few finished trials, and early costs do not compare with late ones. So trials enter by
    rank: those that came further first, and then by cost. Empty with too few trials.
    """
    ranked = sorted(
        (trial for trial in trials if trial.value is not None),
        key=lambda trial: (-trial.points, trial.value),
    )
    if len(ranked) < MIN_TRIALS:
        return {}
    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    study = optuna.create_study(direction="minimize")
    for rank, trial in enumerate(ranked):
        values = {name: stored(value) for name, value in trial.values.items() if space[name].holds(value)}
        ranges = {name: distribution(space[name]) for name in values}
        study.add_trial(optuna.trial.create_trial(params=values, distributions=ranges, value=rank))
    with warnings.catch_warnings(action="ignore"):  # of conditional parameters that few trials have
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=GOOD_SHARE)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
