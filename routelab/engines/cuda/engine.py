"""The engine itself."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from routelab.config.registry import NO_PLUGINS, Registry
from routelab.config.run import ModelSettings
from routelab.engines.base import Engine, Moves, RolloutPlan, check_ending
from routelab.engines.cuda.compiling import compiled
from routelab.engines.cuda.encoder import encode_layer
from routelab.engines.cuda.graphs import Card, Loop, Recording
from routelab.engines.cuda.launching import MAX_HEAD_WIDTH, padded
from routelab.engines.cuda.moves import CudaMoves, View
from routelab.engines.cuda.products import PARTS
from routelab.engines.cuda.tiles import WORD_BITS, packed
from routelab.engines.draws import KeyedDraws
from routelab.engines.fusing import can_fold
from routelab.engines.memory import glimpse_floats, microbatch_bytes
from routelab.engines.plain import PlainMoves
from routelab.errors import InputError
from routelab.policy.decoder import StepDecoder
from routelab.policy.encoder import Encoder
from routelab.policy.policy import Policy
from routelab.problems.base import Batch

BLOCK = 8  # moves between two looks at whether all tours have ended
KEPT_ROUTINES = 2  # each holds its memory, and a batch's microbatches come in two sizes at most
MICROBATCH_TRAJECTORIES = 2**17  # enough to fill a card; more would only take memory from runs that share it
MICROBATCH_NODES = 2**17
# Plug-ins of these kinds may keep state in Python, which a replay would freeze, or read tensors on the host.
UNREPLAYABLE = ("policy", "features", "encoder", "query_term", "glimpse", "logit_bias", "baseline", "loss")


@dataclass
class _Routine:
    """Work that is repeated. It runs as it is, then with compiled rules, and from then on as graphs."""

    compiles: bool
    calls: int = 0
    card: Card | None = None
    recording: Recording | None = None
    checks: list[Callable[[], None]] = field(default_factory=list)  # they wait for the device after a replay
    compiled_steps: dict[Hashable, Callable[..., Any]] = field(default_factory=dict)


def _view(policy: Policy, batch: Batch, state: Any) -> View:
    index = policy.decoder.query_index(policy.rules.context(batch, state), batch.nodes)
    return View(index.row, index.extra_row, index.extra_weights, packed(policy.rules.allowed(batch, state)))


def _step(policy: Policy, batch: Batch, state: Any, action: Tensor) -> tuple[Any, View]:
    state = policy.rules.step(batch, state, action)
    return state, _view(policy, batch, state)


class CudaEngine(Engine):
    name = "cuda"
    # Switches for finding a fault or the source of a gain.
    compiles_rules = True
    replays = True

    def __init__(self, precision: str = "float32", registry: Registry = NO_PLUGINS) -> None:
        super().__init__(precision)
        self._routines: dict[Hashable, _Routine] = {}
        self._routine: _Routine | None = None  # the one being warmed up or captured
        # Used by this run or not, so that the arms of a study do not differ in speed for this reason.
        if any(part.plugin for kind in UNREPLAYABLE for part in registry.parts_of(kind).values()):
            self.replays = False

    def encode_layer(self, encoder: Encoder, features: Tensor, depth: int, nodes: Tensor) -> Tensor:
        return encode_layer(encoder.layers[depth], nodes, features, PARTS[self.precision])

    def moves(self, decoder: StepDecoder, nodes: Tensor, batch: Batch, plan: RolloutPlan) -> Moves:
        if not can_fold(decoder):
            return PlainMoves(decoder, nodes, batch, plan)
        if decoder.settings.head_width > MAX_HEAD_WIDTH:
            raise InputError(f"model.head_width: the cuda engine goes up to {MAX_HEAD_WIDTH}; choose plain")
        return CudaMoves(decoder, nodes, batch, plan, PARTS[self.precision])

    def play(
        self, policy: Policy, batch: Batch, moves: Moves, state: Any, made: int, draws: KeyedDraws | None
    ) -> Tensor:
        if isinstance(moves, CudaMoves) and not moves.glimpse:
            return self._play_in_blocks(policy, batch, moves, state, made, draws)
        self.replays = False  # autograd follows each move, so no graph can stand for them all
        return super().play(policy, batch, moves, state, made, draws)

    @torch.no_grad()
    def _play_in_blocks(
        self, policy: Policy, batch: Batch, moves: CudaMoves, state: Any, made: int, draws: KeyedDraws | None
    ) -> Tensor:
        """Always returns max_moves in all, so that no shape depends on the tours."""
        count = moves.plan.max_moves - made
        table = None if draws is None else draws.between(made, made + count)
        step = self._step_function(policy, batch, state)

        def advance(state: Any, view: View, count: int) -> tuple[Any, View]:
            for ahead in range(count):
                state, view = step(batch, state, moves.choose_ahead(view, table, ahead))
            moves.made.add_(count)
            return state, view

        # No tour ends before the blocks begin. Each starts from these tensors and writes back into them.
        blocks = max(0, min(count - 1, moves.plan.max_moves - policy.rules.min_moves(batch.nodes))) // BLOCK
        carried = tree_map(torch.clone, advance(state, _view(policy, batch, state), count - blocks * BLOCK))
        done = policy.rules.finished(carried[0]).all()

        def block() -> None:
            for kept, new in zip(
                tree_leaves(carried), tree_leaves(advance(carried[0], carried[1], BLOCK)), strict=True
            ):
                kept.copy_(new)
            done.copy_(policy.rules.finished(carried[0]).all())

        loop = Loop(blocks, done)
        check = partial(check_ending, policy, moves.dead_end, carried[0])
        if self._routine and self._routine.recording:
            if blocks:
                self._routine.recording.add_loop(loop, block)
            if policy.settings.registry.find("problem", policy.problem_name).plugin:
                self._routine.checks.append(check)
        else:
            loop.run(block)
            check()
        return moves.actions(count)

    def _step_function(self, policy: Policy, batch: Batch, state: Any) -> Callable[..., Any]:
        step = partial(_step, policy)
        if self._routine is None or not self._routine.compiles:
            return step
        steps, action = self._routine.compiled_steps, _view(policy, batch, state).row
        if action.shape not in steps:
            steps[action.shape] = compiled(step, batch, state, torch.zeros_like(action))
        return steps[action.shape]

    def repeat(
        self, work: Callable[..., Tensor], variant: Hashable, *inputs: Tensor, lasting: bool = True
    ) -> Tensor:
        key = (variant, *((tensor.shape, tensor.dtype) for tensor in inputs))
        # Compiling takes seconds for each shape, which only lasting work earns back.
        routine = self._routines[key] = self._routines.pop(key, _Routine(lasting and self.compiles_rules))
        if len(self._routines) > KEPT_ROUTINES:
            del self._routines[next(iter(self._routines))]
        routine.calls += 1
        try:
            return self._run(routine, work, inputs)
        except BaseException:
            self._routines.clear()  # a retry needs their memory
            raise
        finally:
            self._routine, self.recording = None, False

    def _run(self, routine: _Routine, work: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> Tensor:
        if routine.recording is None:
            self._routine = routine if routine.calls > 1 else None
            if not self.replays:
                return work(*inputs)
            routine.card = routine.card or Card(inputs[0].device)
            # The first call too: autograd history left on the default stream would break the capture.
            if routine.calls <= 1 + routine.compiles:
                with routine.card.aside():
                    return work(*inputs)
            routine.recording, self.recording = Recording(routine.card), True
            routine.recording.capture(work, inputs)
        result = routine.recording.replay(inputs)
        for check in routine.checks:
            check()
        return result

    def microbatch_size(
        self, model: ModelSettings, nodes: int, trajectories: int, device: torch.device
    ) -> int:
        channels, moves = model.heads * padded(model.head_width), (4 if model.regret else 2) * nodes
        per_layer = nodes * (6 * model.width + 5 * channels + 2 * model.feed_forward)
        if torch.is_grad_enabled():
            record = 2 * channels + nodes + WORD_BITS + model.heads + 24 + glimpse_floats(model)
            floats = moves * trajectories * record + (model.layers + 2) * per_layer
        else:
            floats = trajectories * (channels + 4 * nodes + 12 * moves) + 8 * nodes * nodes + 2 * per_layer
        wanted = min(MICROBATCH_TRAJECTORIES // trajectories, MICROBATCH_NODES // nodes)
        return max(1, min(wanted, microbatch_bytes(device) // (4 * floats)))
