"""The terms that the decoder's query is summed from."""

from typing import Literal

from torch import Tensor, nn
from torch.nn.functional import linear

from routelab.config.run import ModelSettings
from routelab.problems.base import Problem


class QueryTerm(nn.Linear):
    """A projection of what `describe` says about the tour's current node, or its first.

    A term is computed once for every node that could take that place, which keeps the engines fast.
    """

    follows: Literal["current", "first"] = "current"

    def __init__(self, problem: Problem, model: ModelSettings, inputs: int | None = None) -> None:
        super().__init__(inputs or model.width, model.heads * model.head_width, bias=False)

    def describe(self, candidates: Tensor, nodes: Tensor) -> Tensor:
        """(instance, candidate or 1, input), from embeddings of the candidates and of all real nodes."""
        return candidates

    def rows(self, candidates: Tensor, nodes: Tensor) -> Tensor:
        """(instance, candidate or 1, head * channel)."""
        rows: Tensor = self(self.describe(candidates, nodes))
        return rows


class GraphMean(QueryTerm):
    def describe(self, candidates: Tensor, nodes: Tensor) -> Tensor:
        return nodes.mean(dim=1, keepdim=True)


class FirstNode(QueryTerm):
    follows = "first"


class LastNode(QueryTerm):
    """Its last inputs are the context's scalars, which the decoder multiplies in at each move."""

    def __init__(self, problem: Problem, model: ModelSettings) -> None:
        super().__init__(problem, model, model.width + problem.scalars)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight[:, : input.shape[2]], self.bias)
