"""Where a plug-in now gives another result than under format 1. Only such runs get another key."""

from functools import lru_cache

import torch
from torch import nn

from routelab.config.registry import Registry
from routelab.config.run import RunSettings
from routelab.instances.generators import has_own_units
from routelab.policy.building import SHARES_VALUES
from routelab.policy.queries import LastNode, QueryTerm
from routelab.study.smoke_test import tiny
from routelab.training.trainer import Trainer


def revised_behaviour(settings: RunSettings) -> list[str]:
    probe = tiny(settings).changed({"engine": "plain", "train": {"lr": settings.train.lr}})
    units = ["units of its own"] * has_own_units(settings.problem)
    return units + _revised_behaviour(probe.model_dump_json(), settings.registry)


@lru_cache(maxsize=1024)
def _revised_behaviour(text: str, registry: Registry) -> list[str]:
    settings = RunSettings.model_validate_json(text, context=registry)
    try:
        trainer = Trainer(settings, 0, torch.device("cpu"))
        trainer.step()
    except Exception:  # a search may propose such settings, and their run will say what is wrong
        return []
    modules = [*trainer.policy.modules(), *trainer.baseline.modules()]
    terms = [module for module in modules if isinstance(module, QueryTerm)]
    found = {
        "shared starting values": any(hasattr(module, SHARES_VALUES) for module in modules),
        "rates of its own": any(rate != 1 for rate in trainer.relative_rates),
        "state in its modules": trainer.python_state.modules_changed(),
        "state in its network": bool(trainer.policy.python_state.changes()),
        "a projection of its own": any(
            term.bias is not None or type(term).forward not in (nn.Linear.forward, LastNode.forward)
            for term in terms
        ),
    }
    return [name for name, holds in found.items() if holds]
