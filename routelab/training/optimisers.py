"""Optimisers. Before every step the schedule multiplies each group's own rate."""

import inspect
from typing import Any

import torch

from routelab.config.run import TrainSettings
from routelab.training.matrix_optimisers import Muon, Soap


def adam(groups: list[dict[str, Any]], train: TrainSettings) -> torch.optim.Optimizer:
    return torch.optim.Adam(groups, lr=train.lr, weight_decay=train.weight_decay, fused=True)


def adamw(groups: list[dict[str, Any]], train: TrainSettings) -> torch.optim.Optimizer:
    return torch.optim.AdamW(groups, lr=train.lr, weight_decay=train.weight_decay, fused=True)


def muon(groups: list[dict[str, Any]], train: TrainSettings) -> torch.optim.Optimizer:
    return Muon(groups, train.lr, train.weight_decay)


def soap(groups: list[dict[str, Any]], train: TrainSettings) -> torch.optim.Optimizer:
    return Soap(groups, train.lr, train.weight_decay)


def relative_rates(optimiser: torch.optim.Optimizer, train: TrainSettings) -> list[float]:
    """Each group's rate over `train.lr`. A group that was given no rate has `train.lr`, not its library's."""
    arguments = (
        inspect.signature(vars(base)["__init__"]).parameters
        for base in type(optimiser).__mro__
        if "__init__" in vars(base)
    )
    defaults = [argument["lr"].default for argument in arguments if "lr" in argument]
    # By identity, since a plug-in may well write the same number.
    rates = (group.get("lr") for group in optimiser.param_groups)
    return [
        1.0 if rate is None or any(rate is d for d in defaults) else float(rate) / train.lr for rate in rates
    ]
