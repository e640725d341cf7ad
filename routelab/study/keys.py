"""Keys that change exactly when a result would."""

import hashlib
import json
from pathlib import Path

from routelab import NUMERICS_VERSION, SPEED_REVISION
from routelab.config.arms import Arm
from routelab.config.base import Settings, flatten
from routelab.config.registry import NO_PLUGINS, Registry
from routelab.config.run import Budget, RunSettings
from routelab.config.scoring import ScoringSettings
from routelab.config.search import MAX_TRIALS
from routelab.config.spaces import part_variants
from routelab.config.study import MAX_SEED, Resources
from routelab.config.tuning import Search
from routelab.evaluation.readings import readings
from routelab.evaluation.solver import BUILT_IN, Solver
from routelab.instances.datasets import data_fingerprint
from routelab.instances.opening import file_hash

# The settings that the first release hashed whatever their values. Never add to these.
_FIRST_RUN_SETTINGS = {"engine"} | {
    f"{block}.{name}"
    for block, names in {
        "problem": "name size capacity distribution",
        "model": "policy encoder query regret width heads head_width layers feed_forward norm attention_bias"
        " logit_keys logit_clip first_move checkpoint",
        "budget": "instances trajectories seconds",
        "train": "batch_size trajectories baseline loss optimiser lr weight_decay clip_norm schedule warmup"
        " milestones decay normalise_advantages regret_weight count_undone exponential_beta rollout_epochs"
        " rollout_instances rollout_alpha precision",
        "validation": "decode augment temperature instances points seed",
    }.items()
    for name in names.split()
}
_FIRST_TEST_SETTINGS = {"decode", "augment", "temperature", "limit", "reference", "reference_iterations"}


def run_key(settings: RunSettings, seed: int, resources: Resources | None = None) -> str:
    return run_keys(settings, [seed], resources)[seed]


def run_keys(settings: RunSettings, seeds: list[int], resources: Resources | None = None) -> dict[int, str]:
    """Names and paths stay out of a key: an input file enters by its content."""
    decisive = _decisive(settings, RunSettings(), _FIRST_RUN_SETTINGS, exclude={"preset"})
    if digests := _plugin_digests(settings):
        from routelab.study.smoke_test import revised_behaviour  # it needs torch, as plug-ins do

        decisive |= digests | dict.fromkeys(revised_behaviour(settings), "revised")
    if settings.model.checkpoint:
        decisive["model.checkpoint"] = file_hash(Path(settings.model.checkpoint)).hex()
    if settings.budget.seconds:
        decisive |= _speed(resources or Resources())
    return {seed: _digest(decisive | {"seed": seed}) for seed in seeds}


def lineage_keys(settings: RunSettings, seeds: list[int]) -> dict[int, str]:
    """Equal for runs that differ only in their budget."""
    return run_keys(settings.model_copy(update={"budget": Budget(instances=0)}), seeds)


def chained_key(key: str, parent_key: str | None) -> str:
    """Of a run that starts from another's policy."""
    return _digest({"run": key, "parent": parent_key}) if parent_key else key


def search_key(search: Search, arm: Arm) -> str:
    """Covers all that makes two trials comparable. The number of trials does not, so it can be raised."""
    method = search.settings.model_dump(include={"sampler", "pruner", "grace", "reduction"})
    space = {name: parameter.model_dump() for name, parameter in search.space.items()}
    own = _plugin_digests(arm.settings)
    for variant in part_variants(search.space, arm):
        method |= {
            name: digest for name, digest in _plugin_digests(variant.settings).items() if name not in own
        }
    return _digest(
        method | {"space": space, "base": run_key(arm.settings, search.settings.seed, search.resources)}
    )


def tuning_seed(search_key: str) -> int:
    """One for all trials of a search, so that luck picks no winner. No study can name it as a seed."""
    return (MAX_SEED // MAX_TRIALS + 1 + int(search_key[:4], 16)) * MAX_TRIALS


def scoring_key(scoring: ScoringSettings, registry: Registry = NO_PLUGINS, solver: Solver = BUILT_IN) -> str:
    decisive = _decisive(scoring, ScoringSettings(data=""), _FIRST_TEST_SETTINGS, exclude={"name", "problem"})
    decisive["data"] = data_fingerprint(scoring.data, registry)
    if scoring.reference == "auto" and solver.key:
        decisive["solver"] = solver.key
    if scoring.reference not in ("auto", "none"):
        decisive["reference"] = file_hash(Path(scoring.reference)).hex()
    return _digest(decisive | readings(scoring, registry))


def _decisive(
    settings: Settings, defaults: Settings, first: set[str], exclude: set[str]
) -> dict[str, object]:
    """A later setting counts only away from its default, which gives the behaviour from before it came."""
    default = flatten(defaults.model_dump())
    return {
        name: value
        for name, value in flatten(settings.model_dump(exclude=exclude)).items()
        if name in first or (name, value) not in default.items()
    }


def _speed(resources: Resources) -> dict[str, object]:
    """What decides how much a second trains, besides the engine and the machine. Defaults stay out."""
    speed: dict[str, object] = {"speed": SPEED_REVISION, "cpus": resources.cpus, "workers": resources.workers}
    gpus = {} if resources.gpus in ("auto", 0) else {"gpus": float(resources.gpus)}
    return {name: value for name, value in speed.items() if value != 1} | gpus


def _plugin_digests(settings: RunSettings) -> dict[str, str]:
    return {f"plugin {part.name}": part.plugin.digest for part in settings.parts if part.plugin}


def _digest(values: dict[str, object]) -> str:
    text = json.dumps(values | {"numerics": NUMERICS_VERSION}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
