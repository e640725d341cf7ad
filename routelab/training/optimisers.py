"""Optimisers. The loop sets each group's `lr` before every step."""

from typing import Any

import torch

from routelab.config.run import TrainSettings


def adam(groups: list[dict[str, Any]], train: TrainSettings) -> torch.optim.Optimizer:
    return torch.optim.Adam(groups, lr=train.lr, weight_decay=train.weight_decay, fused=True)


def adamw(groups: list[dict[str, Any]], train: TrainSettings) -> torch.optim.Optimizer:
    return torch.optim.AdamW(groups, lr=train.lr, weight_decay=train.weight_decay, fused=True)
