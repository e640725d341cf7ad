"""The moves of split deliveries. A visit delivers what fits, and an empty vehicle must return."""

from typing import NamedTuple

import torch
from torch import Tensor

from routelab.problems.base import Batch, Context, at_depot
from routelab.problems.cvrp.rules import Routes, capacity_shares
from routelab.problems.sdvrp.definition import SdvrpDefinition


class SdvrpState(NamedTuple):
    unserved: Tensor  # (instance, trajectory, node) bool
    wanted: Tensor  # (instance, trajectory, node) integer; demand left
    current: Tensor  # (instance, trajectory) int64
    remaining: Tensor  # int64; customers not served in full
    load: Tensor  # integer; capacity left


class Sdvrp(SdvrpDefinition, Routes):
    features = 3
    scalars = 1
    has_node_values = True

    def node_features(self, batch: Batch) -> Tensor:
        return torch.cat([batch.coordinates, capacity_shares(batch, batch.demand)], dim=2)

    def start(self, batch: Batch, trajectories: int) -> SdvrpState:
        unserved, depot = at_depot(batch, trajectories)
        wanted, load = batch.demand[:, None].repeat(1, trajectories, 1), batch.capacity[:, None]
        return SdvrpState(unserved, wanted, depot, depot + (batch.nodes - 1), load.repeat(1, trajectories))

    def allowed(self, batch: Batch, state: SdvrpState) -> Tensor:
        return self.with_depot(state.unserved & (state.load > 0)[..., None], state)

    def step(self, batch: Batch, state: SdvrpState, action: Tensor) -> SdvrpState:
        customer, place = action != 0, action[..., None]
        wanted = state.wanted.gather(2, place)
        delivered = wanted.minimum(state.load[..., None])
        is_short = delivered != wanted
        return SdvrpState(
            unserved=state.unserved.scatter(2, place, is_short),
            wanted=state.wanted.scatter(2, place, wanted - delivered),
            current=action,
            remaining=state.remaining - (customer & ~is_short[..., 0]).long(),
            load=torch.where(customer, state.load - delivered[..., 0], batch.capacity[:, None]),
        )

    def context(self, batch: Batch, state: SdvrpState) -> Context:
        shares = state.wanted.float().div_(batch.capacity.float()[:, None, None])
        return Context(state.current, 0 * state.current, capacity_shares(batch, state.load), shares)

    def max_visits(self, nodes: int) -> int:
        # Each route serves its first customer in full, and splits at most one delivery.
        return 2 * (nodes - 1)

    def max_moves(self, nodes: int) -> int:
        return 3 * (nodes - 1)
