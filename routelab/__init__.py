"""Ablations and hyperparameter search for neural routing policies."""

from routelab.api import load_policy, load_results, load_study, run_study, solve
from routelab.errors import InputError, RunError

__all__ = ["InputError", "RunError", "load_policy", "load_results", "load_study", "run_study", "solve"]

__version__ = "0.2.0.dev0"

# Part of every run key. Raise it when a change alters, beyond rounding, what a seed trains or scores.
NUMERICS_VERSION = 1

# Part of the keys of runs with a budget in seconds. Raise it when a change alters how much a second trains.
SPEED_REVISION = 2
