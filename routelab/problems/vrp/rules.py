"""The variants' moves. A constraint whose fields the batch lacks costs nothing."""

import math
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from routelab.problems.base import Batch, Context, at_depot, not_negative
from routelab.problems.batch import take_legs, take_rows
from routelab.problems.cvrp.rules import Routes, capacity_shares
from routelab.problems.margins import longer, shorter
from routelab.problems.vrp.definition import VrpDefinition

DAY = 2.0  # what the network sees as the last closing time


class VrpState(NamedTuple):
    """Every field but `unvisited` is (instance, trajectory)."""

    unvisited: Tensor  # (instance, trajectory, node) bool
    current: Tensor  # int64
    remaining: Tensor  # int64; customers left
    load: Tensor  # integer; capacity left for deliveries, or -1 after a pickup
    room: Tensor  # integer; capacity left for pickups
    length: Tensor  # float32; of the route so far, with drop times
    time: Tensor  # float32; when the vehicle can leave


class Vrp(VrpDefinition, Routes):
    """All variants have the same features and scalars, so that one can fine-tune another's policy."""

    features = 8
    scalars = 4

    def node_features(self, batch: Batch) -> Tensor:
        """The point, demand, pickup, opening, closing, service, and whether routes are open."""
        zeros = torch.zeros_like(batch.coordinates[..., 0])
        loads = [capacity_shares(batch, batch.fields.get(name, zeros)) for name in ("demand", "pickup")]
        times = [zeros] * 3
        if "closing" in batch.fields:
            end, pace = _day(batch)
            times = [pace * time for time in (batch.opening, batch.closing.minimum(end), batch.service)]
        others = torch.stack([*times, zeros + _is_open(batch)], dim=2)
        return torch.cat([batch.coordinates, *loads, others], dim=2)

    def magnified_features(self, batch: Batch) -> Tensor:
        return 3 * self.node_features(batch)[..., 2:4]

    def prepare(self, batch: Batch) -> Batch:
        """Tables of (instance, from, to). From the depot all is allowed: instances are checked for that."""
        legs, is_open, tables = batch.distances(), _is_open(batch), {}
        back = legs[:, :, 0] * ~is_open
        if "pickup" in batch.fields:
            tables["need"] = torch.where(batch.pickup > 0, -1, batch.demand)
        if "limit" in batch.fields:  # the longest that a route may be so far
            spare = shorter(batch.limit)[:, None] - batch.drop_time - back
            tables["longest"] = spare[:, None] - legs
            tables["longest"][:, 0].fill_(math.inf)
        if "closing" in batch.fields:  # the latest time to set out
            closing = shorter(batch.closing)
            end = closing[:, :1].masked_fill(is_open, math.inf)
            tables["latest"] = closing.minimum(end - batch.service - back)[:, None] - legs
            tables["latest"][:, 0].fill_(math.inf)
            tables["pace"] = _day(batch)[1]
        return batch.with_fields(distances=legs, **tables)

    def start(self, batch: Batch, trajectories: int) -> VrpState:
        unvisited, depot = at_depot(batch, trajectories)
        load, zeros = batch.capacity[:, None].repeat(1, trajectories), depot.float()
        time = zeros + batch.opening[:, :1] if "closing" in batch.fields else zeros
        return VrpState(unvisited, depot, depot + (batch.nodes - 1), load, load, zeros, time)

    def allowed(self, batch: Batch, state: VrpState) -> Tensor:
        spare = state.load[..., None] - batch.fields.get("need", batch.demand)[:, None]
        if "pickup" in batch.fields:
            spare |= state.room[..., None] - batch.pickup[:, None]  # negative if either is
        allowed = not_negative(spare).bitwise_and_(state.unvisited)
        spares = [
            take_rows(batch.fields[table], state.current).sub_(used[..., None])
            for table, used in (("longest", state.length), ("latest", state.time))
            if table in batch.fields
        ]
        if spares:
            allowed &= not_negative(reduce(torch.minimum, spares))
        return self.with_depot(allowed, state)

    def step(self, batch: Batch, state: VrpState, action: Tensor) -> VrpState:
        customer, capacity = action != 0, batch.capacity[:, None]
        load = torch.where(customer, state.load - batch.demand.gather(1, action), capacity)
        room, length, time = state.room, state.length, state.time
        if "pickup" in batch.fields:
            pickup = batch.pickup.gather(1, action)
            load, room = load.masked_fill_(pickup > 0, -1), torch.where(customer, room - pickup, capacity)
        if "limit" in batch.fields or "closing" in batch.fields:
            leg = take_legs(batch.distances(), state.current, action)
        if "limit" in batch.fields:
            length = longer(length + leg + batch.drop_time.gather(1, action)) * customer
        if "closing" in batch.fields:
            start = ((time + leg) * customer).maximum(batch.opening.gather(1, action))
            time = longer(start + batch.service.gather(1, action))
        unvisited = state.unvisited.scatter(2, action[..., None], False)
        return VrpState(unvisited, action, state.remaining - customer.long(), load, room, length, time)

    def context(self, batch: Batch, state: VrpState) -> Context:
        """The load left, the time, the route's share of its limit, and whether routes are open."""
        load = torch.where(state.load < 0, state.room, state.load) if "pickup" in batch.fields else state.load
        time = state.time * batch.pace if "closing" in batch.fields else state.time
        length = state.length / longer(batch.limit)[:, None] if "limit" in batch.fields else state.length
        is_open = _is_open(batch).expand_as(time)
        scalars = torch.stack([load / batch.capacity[:, None], time, length, is_open.float()], dim=2)
        return Context(state.current, 0 * state.current, scalars)

    def objective(self, batch: Batch, paths: Tensor) -> Tensor:
        legs = batch.distances()
        if "open" in batch.fields:
            legs = torch.cat([legs[..., :1] * ~batch.open[:, None, None], legs[..., 1:]], dim=2)
        return self.costs(legs, paths)


def _is_open(batch: Batch) -> Tensor:
    """(instance, 1) bool."""
    return (batch.open if "open" in batch.fields else batch.capacity < 0)[:, None]


def _day(batch: Batch) -> tuple[Tensor, Tensor]:
    """(instance, 1): the last finite time in any window, and the factor that makes it DAY, or else 0."""
    end = torch.where(batch.closing.isfinite(), batch.closing, batch.opening).amax(dim=1, keepdim=True)
    return end, torch.where(end > 0, DAY / end, 0.0)
