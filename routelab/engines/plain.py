"""Ordinary PyTorch with autograd. It defines the result that every other engine must match."""

import torch
from torch import Tensor, nn

from routelab.config.run import ModelSettings
from routelab.engines.base import Engine, Moves, RolloutPlan
from routelab.engines.memory import glimpse_floats, microbatch_bytes
from routelab.policy.decoder import QueryIndex, StepDecoder
from routelab.problems.base import Batch


class PlainMoves:
    def __init__(self, decoder: StepDecoder, nodes: Tensor, batch: Batch, plan: RolloutPlan) -> None:
        self.decoder = decoder
        self.memory = decoder.prepare(nodes, batch)
        self.plan = plan
        self.dead_end = nodes.new_zeros((), dtype=torch.bool)
        self.chosen: list[Tensor] = []

    def log_probabilities(self, index: QueryIndex, allowed: Tensor) -> Tensor:
        self.dead_end |= ~allowed[..., : self.plan.choices].byte().amax(dim=2).bool().all()
        logits = self.decoder.logits(self.memory, index, allowed)[..., : self.plan.choices]
        return (logits / self.plan.temperature).log_softmax(dim=2)

    def choose(self, index: QueryIndex, allowed: Tensor, draw: Tensor | None) -> Tensor:
        log_probabilities = self.log_probabilities(index, allowed)
        # A diverged policy must still make legal moves: its loss reports the divergence.
        finite = log_probabilities.detach().nan_to_num(nan=0.0)
        probabilities = finite.exp() * allowed[..., : self.plan.choices]
        if draw is None:
            action = probabilities.argmax(dim=2)
        else:
            cumulative = probabilities.cumsum(dim=2)
            passed = cumulative >= draw[..., None] * cumulative[..., -1:]
            action = (passed & (probabilities > 0)).byte().argmax(dim=2)
        if torch.is_grad_enabled():
            self.chosen.append(log_probabilities.gather(2, action[..., None]))
        return action

    def chosen_log_probabilities(self) -> Tensor:
        return torch.cat(self.chosen, dim=2)


class PlainEngine(Engine):
    name = "plain"

    def moves(self, decoder: StepDecoder, nodes: Tensor, batch: Batch, plan: RolloutPlan) -> Moves:
        return PlainMoves(decoder, nodes, batch, plan)

    def microbatch_size(
        self, model: ModelSettings, nodes: int, trajectories: int, device: torch.device
    ) -> int:
        per_move = trajectories * ((model.heads + 4) * nodes + 6 * model.width + glimpse_floats(model))
        per_layer = nodes * (model.heads * nodes + 10 * model.width + 2 * model.feed_forward)
        if torch.is_grad_enabled():
            floats = 2 * nodes * per_move + model.layers * per_layer
        else:
            # Scoring stays well below training's peak, by which runs are packed on a card.
            floats = (2 * per_move + per_layer) * (8 if device.type == "cuda" else 1)
        return max(1, microbatch_bytes(device) // (4 * floats))


class PlainDecoding(PlainEngine):
    """Another engine's encoder, for a decoder whose moves do not follow from tables."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.precision)
        self.name, self._engine = engine.name, engine

    def encode(self, encoder: nn.Module, features: Tensor) -> Tensor:
        return self._engine.encode(encoder, features)
