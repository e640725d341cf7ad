"""What each kind of plug-in part must return, so that a message can name the part."""

from collections.abc import Callable
from typing import Any

import torch

from routelab.config.parts import Part
from routelab.engines.rollout import first_moves
from routelab.errors import InputError
from routelab.policy.encoder import added_features, node_features
from routelab.policy.glimpses import Situation
from routelab.problems.base import Batch
from routelab.problems.contract import check_problem, expect_shape
from routelab.training.loss import Samples
from routelab.training.trainer import Trainer

# All different, so that swapped axes show.
INSTANCES, TRAJECTORIES, SIZE = 2, 3, 6


def check_part(part: Part, trainer: Trainer, batch: Batch) -> None:
    if part.kind in _CHECKS:
        _CHECKS[part.kind](part, trainer, trainer.policy.problem.prepare(batch))


def _tours(**more: int) -> dict[str, int]:
    return {"instances": INSTANCES, "trajectories": TRAJECTORIES, **more}


def _embeddings(trainer: Trainer, batch: Batch) -> torch.Tensor:
    return torch.randn(*batch.shape, trainer.settings.model.width)


def _problem(part: Part, trainer: Trainer, batch: Batch) -> None:
    check_problem(trainer.policy.problem, settings=trainer.settings.problem)


def _policy(part: Part, trainer: Trainer, batch: Batch) -> None:
    policy = trainer.policy
    for key in ("glimpse", "logit_bias"):
        chosen = getattr(policy.settings, key)
        if chosen != type(policy.settings).model_fields[key].default and not hasattr(policy.decoder, key):
            raise InputError(f"its decoder has no {key}, so model.{key}: {chosen} would have no effect")
    state = policy.rules.start(batch, TRAJECTORIES)
    if policy.settings.first_move == "forced":
        state = policy.rules.step(batch, state, first_moves(policy, batch, range(TRAJECTORIES)))
    features = node_features(policy.problem, policy.settings, batch)
    memory = policy.decoder.prepare(trainer.engine.encode(policy.encoder, features), batch)
    index = policy.decoder.query_index(policy.rules.context(batch, state), batch.nodes)
    allowed = policy.rules.allowed(batch, state)
    logits = policy.decoder.logits(memory, index, allowed)
    expect_shape("logits", logits, _tours(actions=allowed.shape[2]))
    if not logits[~allowed].isneginf().all():
        raise InputError("logits must be minus infinity where a move is not allowed")


def _encoder(part: Part, trainer: Trainer, batch: Batch) -> None:
    nodes, policy = _embeddings(trainer, batch), trainer.policy
    if trainer.settings.model.layers and trainer.settings.model.policy == "attention":
        features = node_features(policy.problem, policy.settings, batch)
        encoded = policy.encoder.get_submodule("layers.0")(nodes, features)
        expect_shape(part.name, encoded, dict(zip(("instances", "nodes", "width"), nodes.shape, strict=True)))


def _query_term(part: Part, trainer: Trainer, batch: Batch) -> None:
    nodes, term = _embeddings(trainer, batch), _in_decoder(trainer, part, part.name)
    candidates = nodes.repeat(1, 2, 1)
    axes = {"instances": INSTANCES, "candidates": candidates.shape[1], "inputs": term.in_features}
    expect_shape("describe", term.describe(candidates, nodes), axes, may_be_one=("candidates",))


def _features(part: Part, trainer: Trainer, batch: Batch) -> None:
    found = added_features(trainer.policy.problem, trainer.settings.model, batch)
    axes = {"instances": INSTANCES, "nodes": batch.nodes, "features": found.shape[-1]}
    expect_shape(part.name, found, axes)


def _in_decoder(trainer: Trainer, part: Part, name: str) -> Any:
    if not hasattr(trainer.policy.decoder, name):
        raise InputError(f"the policy {trainer.settings.model.policy} never calls {part.name}")
    return getattr(trainer.policy.decoder, name)


def _glimpse(part: Part, trainer: Trainer, batch: Batch) -> None:
    problem, axes = trainer.policy.problem, _tours(width=trainer.settings.model.width)
    state = problem.start(batch, TRAJECTORIES)
    state = problem.step(batch, state, problem.allowed(batch, state).byte().argmax(dim=2))
    attended, current = torch.randn(2, *axes.values())
    situation = Situation(current, problem.context(batch, state), _embeddings(trainer, batch), batch)
    expect_shape(part.name, _in_decoder(trainer, part, "glimpse")(attended, situation), axes)


def _logit_bias(part: Part, trainer: Trainer, batch: Batch) -> None:
    bias = _in_decoder(trainer, part, "logit_bias")(_embeddings(trainer, batch), batch)
    if bias is not None:
        axes = {"instances": INSTANCES} | dict.fromkeys(("current nodes", "next nodes"), batch.nodes)
        expect_shape(part.name, bias, axes, may_be_one=("instances", "current nodes"))
        if not bias.isfinite().all():
            raise InputError(
                f"{part.name} returned values that are not finite; a node's distance to itself is 0"
            )


def _baseline(part: Part, trainer: Trainer, batch: Batch) -> None:
    values = trainer.baseline.estimate(batch, torch.rand(INSTANCES, TRAJECTORIES)).values
    if values.dim():
        expect_shape("estimate", values, _tours(), may_be_one=("instances", "trajectories"))


def _loss(part: Part, trainer: Trainer, batch: Batch) -> None:
    expect_shape(part.name, trainer.loss(Samples(*torch.rand(3, INSTANCES, TRAJECTORIES))), {})


_CHECKS: dict[str, Callable[[Part, Trainer, Batch], None]] = {
    "problem": _problem,
    "policy": _policy,
    "features": _features,
    "encoder": _encoder,
    "query_term": _query_term,
    "glimpse": _glimpse,
    "logit_bias": _logit_bias,
    "baseline": _baseline,
    "loss": _loss,
}
