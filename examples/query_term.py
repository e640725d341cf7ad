"""A new query term: how the current node stands out from the instance as a whole."""

from typing import Literal

from torch import Tensor

from routelab import plugins


@plugins.query_term("q_contrast")
class Contrast(plugins.QueryTerm):
    def __init__(
        self, problem: plugins.Problem, model: plugins.ModelSettings, *, pool: Literal["mean", "max"] = "mean"
    ) -> None:
        super().__init__(problem, model)
        self.pool = pool

    def describe(self, candidates: Tensor, nodes: Tensor) -> Tensor:
        whole = nodes.mean(dim=1, keepdim=True) if self.pool == "mean" else nodes.amax(dim=1, keepdim=True)
        # Without the absolute value, q_last and q1 could already express this.
        return (candidates - whole).abs()
