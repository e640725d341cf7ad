"""A new logit bias: near nodes are likelier, by a strength that is learned."""

import torch

from routelab import plugins


@plugins.logit_bias("nearness")
class Nearness(plugins.LogitBias):
    def __init__(self, problem: plugins.Problem, model: plugins.ModelSettings, *, start: float = 1.0) -> None:
        super().__init__(problem, model)
        self.strength = torch.nn.Parameter(torch.tensor(start))

    def forward(self, nodes: torch.Tensor, batch: plugins.Batch) -> torch.Tensor:
        return -self.strength * batch.distances()
