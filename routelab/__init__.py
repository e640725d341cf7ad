"""Ablations and hyperparameter search for neural routing policies."""

__version__ = "0.1.0"

# Part of every run key. Raise it when a change alters what the same settings and seed train or score.
NUMERICS_VERSION = 1
