"""What an engine provides: the encoder's pass, and the choice and likelihood of moves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from routelab.config.run import ModelSettings
from routelab.engines.draws import KeyedDraws
from routelab.policy.decoder import QueryIndex
from routelab.policy.encoder import Embedding, Encoder, EncoderLayer
from routelab.policy.policy import Policy
from routelab.problems.base import Batch


class Job(NamedTuple):
    """What is fixed for all moves of one rollout."""

    trajectories: int
    max_moves: int
    choices: int  # actions past these are attended to but never chosen
    temperature: float = 1.0


class Moves(Protocol):
    """The decoder at work on one batch. With autograd on, it remembers each choice."""

    def choose(self, index: QueryIndex, allowed: Tensor, draw: Tensor | None) -> Tensor:
        """The likeliest action, or the one at which the cumulative probability passes `draw`."""

    def log_probabilities(self, index: QueryIndex, allowed: Tensor) -> Tensor:
        """(instance, trajectory, choice), without a gradient."""

    def chosen_log_probabilities(self) -> Tensor:
        """(instance, trajectory, move) of the choices so far, with a gradient. Zeros may follow them."""


class Engine(ABC):
    name: str
    recording = False  # while true, no tensor may be read on the host

    def __init__(self, precision: str = "float32") -> None:
        self.precision = precision

    def encode(self, encoder: nn.Module, features: Tensor) -> Tensor:
        nodes: Tensor = encoder.embedding(features) if isinstance(encoder, Encoder) else encoder(features)
        if not isinstance(encoder, Encoder):
            return nodes
        with torch.autocast(features.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            for depth, layer in enumerate(encoder.layers):
                if type(layer) is not EncoderLayer:
                    nodes = layer(nodes, features).float()
                elif depth == 0:
                    nodes = self.encode_first_layer(layer, nodes, encoder.embedding, features)
                else:
                    nodes = self.encode_layer(layer, nodes)
        return nodes

    def encode_first_layer(
        self, layer: EncoderLayer, nodes: Tensor, embedding: Embedding, features: Tensor
    ) -> Tensor:
        """Here the nodes are a linear map of a few features, which an engine may use to save work."""
        return self.encode_layer(layer, nodes)

    def encode_layer(self, layer: EncoderLayer, nodes: Tensor) -> Tensor:
        encoded: Tensor = layer(nodes)
        return encoded

    @abstractmethod
    def moves(self, decoder: Any, nodes: Tensor, job: Job) -> Moves:
        """The plain engine takes any StepDecoder, the fast ones only the attention policy's."""

    def play(
        self, policy: Policy, batch: Batch, moves: Moves, state: Any, made: int, draws: KeyedDraws | None
    ) -> Tensor:
        """The (instance, trajectory, move) actions that finish every tour, after `made` moves."""
        rules, nodes = policy.rules, batch.demand.shape[1]
        taken: list[Tensor] = []
        # No tour ends sooner, and asking costs a GPU a synchronisation.
        while (move := made + len(taken)) < nodes or not rules.finished(state).all():
            index = policy.decoder.query_index(rules.context(batch, state), nodes)
            taken.append(moves.choose(index, rules.allowed(batch, state), draws(move) if draws else None))
            state = rules.step(batch, state, taken[-1])
        return torch.stack(taken, dim=2)

    def repeat(self, work: Callable[..., Tensor], variant: Hashable, *inputs: Tensor) -> Tensor:
        """work(*inputs), which an engine may record and replay. The result lasts until the next call.

        For one variant and one set of shapes, `work` must always run the same operations, keep its state
        in tensors that it updates in place, and read no tensor on the host.
        """
        return work(*inputs)

    @abstractmethod
    def piece_size(self, model: ModelSettings, nodes: int, trajectories: int, device: torch.device) -> int:
        """How many instances to work on at a time, given whether autograd is on."""
