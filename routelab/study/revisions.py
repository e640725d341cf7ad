"""Where a plug-in now gives another result than under format 1. Only such runs get another key."""

from torch import nn

from routelab.policy.building import SHARES_VALUES
from routelab.policy.queries import LastNode, QueryTerm
from routelab.training.trainer import Trainer


def revisions_in(trainer: Trainer) -> list[str]:
    """Of a trainer that has taken one step."""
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
