"""Ablations and hyperparameter search for neural routing policies."""

from routelab.api import load_policy, load_results, load_study, run_study, solve
from routelab.errors import InputError, RunError

__all__ = ["InputError", "RunError", "load_policy", "load_results", "load_study", "run_study", "solve"]

__version__ = "0.1.0"

# Part of every run key. Raise it when a change alters, beyond rounding, what a seed trains or scores.
NUMERICS_VERSION = 1
