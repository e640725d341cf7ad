"""A new problem with a field of its own: ships collect cargo, and a shallow port admits only a light ship."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from routelab import plugins


@plugins.problem("draught")
class Draught(plugins.Cvrp):
    """The CVRP, where a ship may leave each port with at most its `draught` on board."""

    fields = (plugins.Field("draught", per="node", unit="load"),)  # besides demand and capacity
    features = 4
    is_pure = True  # the rules depend on their arguments alone, so the cpu engine may replay them

    def draw(
        self, coordinates: NDArray[np.float64], random: np.random.Generator, settings: plugins.ProblemSettings
    ) -> dict[str, ArrayLike]:
        drawn = super().draw(coordinates, random, settings)
        shallow = random.integers(drawn["demand"], drawn["capacity"], endpoint=True)
        return drawn | {"draught": np.where(random.random(shallow.shape) < 0.5, shallow, drawn["capacity"])}

    def validate(self, instances: plugins.Instances, require: plugins.Require) -> None:
        super().validate(instances, require)
        require(instances.demand <= instances.draught, "demand {demand} is above the draught {draught}")

    def node_features(self, batch: plugins.Batch) -> Tensor:
        share = batch.draught / batch.capacity[:, None]
        return torch.cat([super().node_features(batch), share[..., None]], dim=2)

    def allowed(self, batch: plugins.Batch, state: plugins.State) -> Tensor:
        on_board = batch.capacity[:, None] - state.load  # (instance, trajectory)
        floats = on_board[..., None] <= (batch.draught - batch.demand)[:, None]
        return self.with_depot(super().allowed(batch, state) & floats, state)

    def check(self, instances: plugins.Instances, tours: NDArray[np.int64]) -> NDArray[np.float64]:
        found = plugins.Tours(instances, tours)
        on_board = found.along_routes(found.at_stops(instances.demand))
        floats = (on_board <= found.at_stops(instances.draught)) | (found.stops == 0)
        found.require(floats, "runs aground at node {node}")
        return super().check(instances, tours)
