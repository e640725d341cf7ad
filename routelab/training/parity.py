"""Compares the cuda engine with plain on a run's own shapes.

Plain follows the cuda engine's tours, since rounding would turn a few of its own elsewhere, and notes each
move at which it would have chosen otherwise.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from routelab.config.run import RunSettings
from routelab.engines.base import Moves
from routelab.engines.draws import KeyedDraws
from routelab.engines.precision import matmul_precision
from routelab.engines.rollout import roll_out
from routelab.instances.generators import generate
from routelab.policy.decoder import QueryIndex
from routelab.policy.policy import Policy
from routelab.problems.base import Batch
from routelab.training.footprint import (
    STEPS,
    at_size,
    decoded_trajectories,
    largest_microbatch,
    skip_first_epoch,
    trained_sizes,
)
from routelab.training.trainer import Trainer

# Relative error of loss and gradient, and share of moves that differ. A wrong kernel is far past these.
TOLERANCES = {"float32": (2e-3, 1e-3), "tf32": (0.05, 0.2), "bfloat16": (0.1, 0.5)}
NEAR_TIES = 2  # moves that may differ however few are compared
DECODED_MOVES = 2**17  # about so many are compared in decoding


@dataclass(frozen=True)
class Comparison:
    stage: str
    precision: str
    moves: int
    other_moves: int
    loss_error: float = 0.0
    gradient_error: float = 0.0

    @property
    def passed(self) -> bool:
        error, share = TOLERANCES[self.precision]
        tours_agree = self.other_moves <= NEAR_TIES + share * self.moves
        return tours_agree and self.loss_error < error and self.gradient_error < error

    def __str__(self) -> str:
        errors = f", the loss by {self.loss_error:.1e} and the gradient by {self.gradient_error:.1e}"
        moves = f"{self.other_moves:,} of {self.moves:,} moves differ"
        return f"{self.stage}: {moves}{errors * bool(self.loss_error or self.gradient_error)}"


def compare(settings: RunSettings, device: str) -> Iterator[Comparison]:
    """Decoding as in validation, then the training steps up to the first that is replayed."""
    yield _compare_decoding(at_size(settings), device)
    with matmul_precision(settings.train.precision, device):
        for size in trained_sizes(settings):
            steps = STEPS if size == settings.problem.largest_size else 1
            yield from _compare_steps(at_size(settings, size), device, steps)


class _Pair:
    """Two trainers that take each batch whole. Whatever the cuda one plays, the plain one plays next."""

    def __init__(self, settings: RunSettings, device: str) -> None:
        self.cuda, self.plain = _trainers(settings, device)
        self._batch_size = settings.train.batch_size
        self._play, self._play_plainly = self.cuda.engine.play, self.plain.engine.play
        # Sampled tours apart from a baseline's greedy ones. A replay refreshes these tensors.
        self._played: dict[Hashable, Tensor] = {}
        self._counts: list[Tensor] = []
        for engine, play in ((self.cuda.engine, self._remember), (self.plain.engine, self._follow)):
            vars(engine).update(play=play, microbatch_size=lambda *shape: self._batch_size)

    def take_counts(self) -> tuple[int, int]:
        """The moves with a choice since the last call, and those at which the engines differ."""
        moves, others = torch.stack(self._counts).sum(dim=0).tolist()
        self._counts.clear()
        return moves, others

    def _remember(self, policy: Policy, batch: Batch, moves: Moves, *rest: Any) -> Tensor:
        actions = self._played[self._kind(batch, moves)] = self._play(policy, batch, moves, *rest)
        return actions

    def _follow(
        self, policy: Policy, batch: Batch, moves: Any, state: Any, made: int, draws: KeyedDraws | None
    ) -> Tensor:
        actions, choose = list(self._played[self._kind(batch, moves)].unbind(2))[::-1], moves.choose

        def choose_alike(index: QueryIndex, allowed: Tensor, draw: Tensor | None) -> Tensor:
            if not actions:
                raise ValueError("the cuda engine left a tour unfinished")
            action = actions.pop()
            with torch.no_grad():
                own = choose(index, allowed, draw)
            self._counts.append(torch.stack([(allowed.sum(dim=2) > 1).sum(), (own != action).sum()]))
            if torch.is_grad_enabled():
                moves.chosen.append(moves.log_probabilities(index, allowed).gather(2, action[..., None]))
            return action

        moves.choose = choose_alike
        try:
            return self._play_plainly(policy, batch, moves, state, made, draws)
        finally:
            del moves.choose  # a cycle would keep the step's memory

    def _kind(self, batch: Batch, moves: Moves) -> Hashable:
        if len(batch.coordinates) < self._batch_size:  # a trainer has halved its microbatches
            raise torch.OutOfMemoryError("out of memory in comparing a whole batch")
        return torch.is_grad_enabled(), moves.plan


def _trainers(settings: RunSettings, device: str) -> list[Trainer]:
    return [
        Trainer(settings.changed({"engine": name}), 0, torch.device(device)) for name in ("cuda", "plain")
    ]


@torch.no_grad()
def _compare_decoding(settings: RunSettings, device: str) -> Comparison:
    size, validation = settings.problem.largest_size, settings.validation
    trajectories = decoded_trajectories(validation, size)
    count = max(1, min(validation.instances, DECODED_MOVES // (trajectories * size)))
    pair = _Pair(settings.changed({"train": {"batch_size": count, "precision": "float32"}}), device)
    batch = Batch.of(generate(settings.problem, 0, "parity", 0, count), pair.cuda.device)
    forced = validation.mode == "multistart" or (
        validation.mode == "greedy" and settings.model.first_move == "forced"
    )
    with matmul_precision("float32", device):
        for trainer in (pair.cuda, pair.plain):
            roll_out(trainer.engine, trainer.policy.eval(), batch, range(trajectories), forced=forced)
    return Comparison(f"decoding at size {size}", "float32", *pair.take_counts())


def _compare_steps(settings: RunSettings, device: str, steps: int) -> Iterator[Comparison]:
    fitting = min(settings.train.batch_size, *map(largest_microbatch, _trainers(settings, device)))
    pair = _Pair(settings.changed({"train": {"batch_size": fitting}}), device)
    cuda, plain = pair.cuda, pair.plain
    skip_first_epoch(cuda)
    skip_first_epoch(plain)
    for step in range(1, steps + 1):
        for part in ("policy", "baseline", "loss"):
            getattr(plain, part).load_state_dict(getattr(cuda, part).state_dict())
        loss, expected = cuda.step()["train/loss"], plain.step()["train/loss"]
        yield Comparison(
            f"step {step} at size {settings.problem.size}",
            settings.train.precision,
            *pair.take_counts(),
            loss_error=abs(loss - expected) / max(1, abs(expected)),
            gradient_error=float((cuda.gradient - plain.gradient).norm() / (plain.gradient.norm() + 1e-6)),
        )
