"""Optimisers. Before every step the schedule multiplies each group's own rate."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from routelab.config.plugin_modules import MODULE_PREFIX
from routelab.config.run import TrainSettings
from routelab.training.matrix_optimisers import Muon, Soap


@cache
def _eager(kind: type) -> Callable[..., torch.optim.Optimizer]:
    """Without torch's wrappers for torch.compile, which import its compiler: a second in every process."""
    methods = {
        name: inspect.unwrap(getattr(kind, name))
        for name in ("add_param_group", "state_dict", "load_state_dict", "zero_grad", "step")
    }
    return type(kind.__name__, (kind,), methods | {"step": torch.no_grad()(methods["step"])})


def adam(groups: list[dict[str, Any]], train: TrainSettings) -> torch.optim.Optimizer:
    return _eager(torch.optim.Adam)(groups, lr=train.lr, weight_decay=train.weight_decay, fused=True)


def adamw(groups: list[dict[str, Any]], train: TrainSettings) -> torch.optim.Optimizer:
    return _eager(torch.optim.AdamW)(groups, lr=train.lr, weight_decay=train.weight_decay, fused=True)


def muon(groups: list[dict[str, Any]], train: TrainSettings) -> torch.optim.Optimizer:
    return _eager(Muon)(groups, train.lr, train.weight_decay)


def soap(groups: list[dict[str, Any]], train: TrainSettings) -> torch.optim.Optimizer:
    return _eager(Soap)(groups, train.lr, train.weight_decay)


def relative_rates(optimiser: torch.optim.Optimizer, train: TrainSettings) -> list[float]:
    """Each group's rate over `train.lr`. A group that was given no rate has `train.lr`, not its library's."""
    rates: list[Any] = [group.get("lr") for group in optimiser.param_groups]
    unset: list[object] = [None]
    for base in type(optimiser).__mro__[:-1]:
        argument = inspect.signature(base).parameters.get("lr")
        # In a plug-in's own file a default cannot be told from the same number given to one group.
        if argument and (not base.__module__.startswith(MODULE_PREFIX) or len(set(rates)) == 1):
            unset.append(argument.default)
    # By identity, since a plug-in may well write the number that is its library's default.
    return [1.0 if any(rate is each for each in unset) else float(rate) / train.lr for rate in rates]
