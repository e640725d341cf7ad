"""What an engine provides: the encoder's pass, and the choice and likelihood of moves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from routelab.config.run import ModelSettings
from routelab.engines.draws import KeyedDraws
from routelab.engines.fusing import is_stock
from routelab.errors import RunError
from routelab.policy.decoder import QueryIndex, StepDecoder
from routelab.policy.encoder import Encoder
from routelab.policy.policy import Policy
from routelab.problems.base import Batch


class RolloutPlan(NamedTuple):
    """What is fixed for all moves of one rollout."""

    trajectories: int
    max_moves: int
    choices: int  # actions past these are attended to but never chosen
    temperature: float = 1.0
    thinning: float = 0.0  # the share of variance that an engine may add to the gradient, to skip moves


class Moves(Protocol):
    """The decoder at work on one batch. With autograd on, it remembers each choice."""

    plan: RolloutPlan
    dead_end: Any  # true once some trajectory had no allowed action, and so made a barred move

    def choose(self, index: QueryIndex, allowed: Tensor, draw: Tensor | None) -> Tensor:
        """The likeliest action, or the one at which the cumulative probability passes `draw`."""

    def log_probabilities(self, index: QueryIndex, allowed: Tensor) -> Tensor:
        """(instance, trajectory, choice), without a gradient."""

    def chosen_log_probabilities(self) -> Tensor:
        """(instance, trajectory, move) of the choices so far, with a gradient. Zeros may follow them."""


class Tours:
    """A batch's tours under way."""

    def __init__(self, policy: Policy, batch: Batch, state: Any) -> None:
        self.policy, self.batch, self.state = policy, batch, state

    def view(self) -> tuple[Any, Tensor]:
        """What the decoder chooses from: its query index, and the allowed actions."""
        rules, batch = self.policy.rules, self.batch
        index = self.policy.decoder.query_index(rules.context(batch, self.state), batch.nodes)
        return index, rules.allowed(batch, self.state)

    def step(self, action: Tensor) -> None:
        self.state = self.policy.rules.step(self.batch, self.state, action)

    def are_finished(self) -> bool:
        return bool(self.policy.rules.finished(self.state).all())


class Engine(ABC):
    name: str
    recording = False  # while true, no tensor may be read on the host

    def __init__(self, precision: str = "float32") -> None:
        self.precision = precision

    def encode(self, encoder: nn.Module, features: Tensor) -> Tensor:
        # Another kind of encoder may embed the coordinates itself, and bfloat16 would blur them.
        is_rough = self.precision == "bfloat16" and isinstance(encoder, Encoder)
        with torch.autocast(features.device.type, torch.bfloat16, enabled=is_rough):
            fused = [partial(self.encode_layer, encoder, features)] if is_stock(encoder, Encoder) else []
            nodes: Tensor = encoder(features, *fused)
        return nodes.float() if is_rough else nodes

    def encode_layer(self, encoder: Encoder, features: Tensor, depth: int, nodes: Tensor) -> Tensor:
        encoded: Tensor = encoder.layers[depth](nodes, features)
        return encoded

    @abstractmethod
    def moves(self, decoder: StepDecoder, nodes: Tensor, batch: Batch, plan: RolloutPlan) -> Moves: ...

    def tours(self, policy: Policy, batch: Batch, moves: Moves, state: Any) -> Tours:
        return Tours(policy, batch, state)

    def play(
        self, policy: Policy, batch: Batch, moves: Moves, state: Any, made: int, draws: KeyedDraws | None
    ) -> Tensor:
        """The (instance, trajectory, move) actions that finish every tour, after `made` moves."""
        tours = self.tours(policy, batch, moves, state)
        taken: list[Tensor] = []
        least = max(policy.rules.min_moves(batch.nodes), made + 1)  # asking costs a GPU a synchronisation
        while (move := made + len(taken)) < least or not tours.are_finished():
            if move == moves.plan.max_moves:
                break
            taken.append(moves.choose(*tours.view(), draws(move) if draws else None))
            tours.step(taken[-1])
        check_ending(policy, moves.dead_end, tours.state)
        return torch.stack(taken, dim=2)

    def repeat(
        self, work: Callable[..., Tensor], variant: Hashable, *inputs: Tensor, lasting: bool = True
    ) -> Tensor:
        """work(*inputs), which an engine may record and replay. The result lasts until the next call.

        For one variant and one set of shapes, `work` must always run the same operations, keep its state
        in tensors that it updates in place, and read no tensor on the host. `lasting` is false for shapes
        that will soon be given up.
        """
        return work(*inputs)

    @abstractmethod
    def microbatch_size(
        self, model: ModelSettings, nodes: int, trajectories: int, device: torch.device
    ) -> int:
        """How many instances to work on at a time, given whether autograd is on."""


def check_ending(policy: Policy, dead_end: Tensor | bool, state: Any) -> None:
    if dead_end:
        raise RunError(f"the problem {policy.problem_name} left a trajectory with no allowed action")
    if not policy.rules.finished(state).all():
        raise RunError(f"the problem {policy.problem_name} left a tour unfinished after its max_moves")
