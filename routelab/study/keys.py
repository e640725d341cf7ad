"""Keys that change exactly when a result would."""

import hashlib
import json
from pathlib import Path

from routelab import NUMERICS_VERSION
from routelab.config.arms import Arm, effective_settings
from routelab.config.parts import chosen_parts
from routelab.config.run import RunSettings
from routelab.config.scoring import ScoringSettings
from routelab.config.search import MAX_TRIALS
from routelab.config.study import MAX_SEED
from routelab.config.tuning import Search
from routelab.instances.datasets import data_fingerprint, file_hash


def run_key(settings: RunSettings, seed: int) -> str:
    return run_keys(settings, [seed])[seed]


def run_keys(settings: RunSettings, seeds: list[int]) -> dict[int, str]:
    """Names and paths stay out of a key: an input file enters by its content."""
    decisive = effective_settings(settings)
    if settings.model.checkpoint:
        decisive["model.checkpoint"] = file_hash(Path(settings.model.checkpoint)).hex()
    for part in chosen_parts(settings):
        if part.plugin:
            decisive[f"plugin {part.name}"] = hashlib.sha256(part.plugin.source).hexdigest()
    return {seed: _digest(decisive | {"seed": seed}) for seed in seeds}


def search_key(search: Search, arm: Arm) -> str:
    """Covers all that makes two trials comparable. The number of trials does not, so it can be raised."""
    method = search.settings.model_dump(include={"sampler", "pruner", "grace", "reduction"})
    space = {name: parameter.model_dump() for name, parameter in search.space.items()}
    return _digest(method | {"space": space, "base": run_key(arm.settings, search.settings.seed)})


def trial_seed(search_key: str, number: int) -> int:
    """Above every seed that a study can name and below 2**32, with the trial's number as its last digits."""
    return (MAX_SEED // MAX_TRIALS + 1 + int(search_key[:4], 16)) * MAX_TRIALS + number


def scoring_key(scoring: ScoringSettings) -> str:
    decisive = scoring.model_dump(exclude={"name"}) | {"data": data_fingerprint(scoring.data)}
    if scoring.reference not in ("auto", "none"):
        decisive["reference"] = file_hash(Path(scoring.reference)).hex()
    return _digest(decisive)


def _digest(values: dict[str, object]) -> str:
    text = json.dumps(values | {"numerics": NUMERICS_VERSION}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
