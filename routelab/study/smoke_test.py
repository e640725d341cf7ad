"""Trains an arm with plug-ins for a few tiny steps, so that a mistake shows before any trial starts."""

import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from routelab.config.decoding import Decoding
from routelab.config.parts import KINDS
from routelab.config.plugin_files import blaming
from routelab.config.registry import Registry
from routelab.config.run import RunSettings
from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy, save_policy
from routelab.evaluation.solving import solve
from routelab.instances.generators import generate, has_own_units
from routelab.problems.base import Batch
from routelab.study.part_checks import INSTANCES, SIZE, TRAJECTORIES, check_part
from routelab.study.revisions import revisions_in
from routelab.training.checkpoints import Checkpoints
from routelab.training.trainer import Trainer

STEPS = 10  # in the budget, so that a part which follows the progress sees it move
TOLERANCE = 5e-3  # of the gradient's norm

_revisions: dict[tuple[str, Registry], list[str]] = {}  # by the settings of a first step on plain


def tiny(settings: RunSettings) -> RunSettings:
    """The same parts and network, on a few small instances, at a rate that cannot diverge."""
    train = {"batch_size": INSTANCES, "trajectories": TRAJECTORIES, "lr": 1e-6, "precision": "float32"}
    return settings.changed(
        {
            "problem": {"size": min(settings.problem.largest_size, SIZE)},
            "train": train | {"rollout_instances": INSTANCES, "thinning": 0},
            "budget": {"instances": STEPS * INSTANCES},
        }
    )


def smoke_test(settings: RunSettings, device: str = "cpu") -> str:
    """Returns the engine that the run gets on this device. Raises InputError."""
    if settings.engine == "cuda" and device == "cpu":  # its worker tries it on the GPU
        settings = settings.changed({"engine": "auto"})
    return _smoke_test(tiny(settings).model_dump_json(), settings.registry, device)


def revised_behaviour(settings: RunSettings) -> list[str]:
    """For the run's key. The smoke test has usually seen it in its own first step."""
    plain = tiny(settings).changed({"engine": "plain"})
    if settings.registry.find("optimiser", settings.train.optimiser).plugin:  # it may fix a rate of its own
        plain = plain.changed({"train": {"lr": settings.train.lr}})
    if (key := (plain.model_dump_json(), plain.registry)) not in _revisions:
        with suppress(Exception):  # a search may propose such settings, and their run will say what is wrong
            _first_step(plain, torch.device("cpu"))
    return ["units of its own"] * has_own_units(settings.problem) + _revisions.setdefault(key, [])


@lru_cache(maxsize=1024)
def _smoke_test(text: str, registry: Registry, device: str) -> str:
    settings = RunSettings.model_validate_json(text, context=registry)
    parts = sorted(
        (part for part in settings.parts if part.plugin), key=lambda part: list(KINDS).index(part.kind)
    )
    everywhere, plain = " or ".join(part.place for part in parts), settings.changed({"engine": "plain"})
    with blaming(registry.files, everywhere):
        trainer = Trainer(plain, 0, torch.device("cpu"))
        batch = Batch.of(generate(trainer.settings.problem, 0, "smoke test", 0, INSTANCES))
    for part in parts:
        with blaming(registry.files, part.place):
            check_part(part, trainer, batch)
    with blaming(registry.files, everywhere), tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(settings, 0, torch.device(device))
        _check_agreement(trainer, plain)
        _check_resuming(trainer, Path(folder))
        _check_policy_file(trainer, Path(folder, "policy.pt"))
    return trainer.engine.name


def _step(trainer: Trainer) -> Tensor:
    """The step's loss and gradient."""
    loss = trainer.step()["train/loss"]
    return torch.cat([trainer.gradient, trainer.gradient.new_tensor([loss])])


def _first_step(plain: RunSettings, device: torch.device) -> Tensor:
    trainer = Trainer(plain, 0, device)
    outcome = _step(trainer)
    _revisions.setdefault((plain.model_dump_json(), plain.registry), revisions_in(trainer))
    return outcome


def _agree(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).norm() <= TOLERANCE * first.norm() + 1e-5)


def _check_agreement(trainer: Trainer, plain: RunSettings) -> None:
    expected = _first_step(plain, trainer.device)
    if _agree(expected, _step(trainer)):
        return
    if not _agree(expected, _first_step(plain, trainer.device)):
        raise InputError(
            "one seed gives different steps; draw random numbers from torch's or NumPy's global generator,"
            " which each step seeds"
        )
    raise InputError(
        f"its loss or gradient on the {trainer.engine.name} engine is not plain's; set engine to plain"
    )


def _check_resuming(trainer: Trainer, folder: Path) -> None:
    trainer.step()
    Checkpoints(folder).save({"trainer": trainer.state_dict()})
    resumed, stored = Trainer(trainer.settings, 0, trainer.device), Checkpoints(folder).load()
    assert stored is not None
    resumed.load_state_dict(stored["trainer"])
    outcomes = [
        torch.cat([_step(each), *(p.flatten() for p in each.policy.parameters())])
        for each in (trainer, resumed)
    ]
    # A GPU adds in any order.
    if not (torch.equal(*outcomes) if trainer.device.type == "cpu" else _agree(*outcomes)):
        raise InputError(
            "a resumed run would differ, because it keeps state that a checkpoint misses; keep that in a"
            " module's buffers, or in plain attributes"
        )


def _check_policy_file(trainer: Trainer, path: Path) -> None:
    save_policy(trainer.policy, path)
    policy = load_policy(path, trainer.settings.registry).to(trainer.device)
    instances = generate(trainer.settings.problem, 0, "smoke test", 0, INSTANCES)
    is_forced = trainer.settings.model.first_move == "forced"
    decoding = Decoding(decode=policy.problem.default_decode if is_forced else "greedy")
    loaded, trained = (
        solve(each, instances, decoding, engine=trainer.engine.name) for each in (policy, trainer.policy)
    )
    if not np.allclose(loaded.costs, trained.costs):
        raise InputError(
            "the stored policy gives other tours than the trained one; use no randomness outside training"
        )
