"""What becomes of the decoder's attention before it is compared with the nodes."""

from typing import NamedTuple

from torch import Tensor, nn

from routelab.config.run import ModelSettings
from routelab.policy.initialisation import scaled_linear
from routelab.problems.base import Batch, Context, Problem


class Situation(NamedTuple):
    """What a glimpse knows of a move."""

    current: Tensor  # (instance, trajectory, width): the current node's embedding
    context: Context
    nodes: Tensor  # (instance, node, width)
    batch: Batch


class Glimpse(nn.Module):
    """By itself the glimpse `attention`."""

    def __init__(self, problem: Problem, model: ModelSettings) -> None:
        super().__init__()

    def forward(self, attended: Tensor, situation: Situation) -> Tensor:
        """From and to (instance, trajectory, width). Called once a move."""
        return attended


class Residual(Glimpse):
    """Adds the current node and the context's scalars, as in ReLD (Huang et al., 2025)."""

    def __init__(self, problem: Problem, model: ModelSettings) -> None:
        super().__init__(problem, model)
        self.load = nn.Linear(problem.scalars, model.width, bias=False) if problem.scalars else None

    def forward(self, attended: Tensor, situation: Situation) -> Tensor:
        glimpse = attended + situation.current
        if self.load is None or situation.context.scalars is None:
            return glimpse
        loaded: Tensor = glimpse + self.load(situation.context.scalars)
        return loaded


class Mlp(Residual):
    def __init__(self, problem: Problem, model: ModelSettings) -> None:
        super().__init__(problem, model)
        self.expand = nn.Linear(model.width, model.feed_forward)
        self.contract = scaled_linear(model.feed_forward, model.width, model.output_scale)

    def forward(self, attended: Tensor, situation: Situation) -> Tensor:
        glimpse = super().forward(attended, situation)
        refined: Tensor = glimpse + self.contract(self.expand(glimpse).relu())
        return refined
