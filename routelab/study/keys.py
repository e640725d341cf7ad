"""Keys that change exactly when a result would."""

import hashlib
import json
from pathlib import Path

from routelab import NUMERICS_VERSION
from routelab.config.arms import effective_settings
from routelab.config.parts import chosen_parts
from routelab.config.run import RunSettings
from routelab.config.scoring import ScoringSettings
from routelab.errors import InputError
from routelab.instances.datasets import data_fingerprint


def run_key(settings: RunSettings, seed: int) -> str:
    return run_keys(settings, [seed])[seed]


def run_keys(settings: RunSettings, seeds: list[int]) -> dict[int, str]:
    """Names and paths stay out of a key: an input file enters by its content."""
    decisive = effective_settings(settings)
    if settings.model.checkpoint:
        decisive["model.checkpoint"] = _file_digest(Path(settings.model.checkpoint))
    for part in chosen_parts(settings):
        if part.plugin:
            decisive[f"plugin {part.name}"] = hashlib.sha256(part.plugin.source).hexdigest()
    return {seed: _digest(decisive | {"seed": seed}) for seed in seeds}


def scoring_key(scoring: ScoringSettings) -> str:
    decisive = scoring.model_dump(exclude={"name"}) | {"data": data_fingerprint(scoring.data)}
    if scoring.reference not in ("auto", "none"):
        decisive["reference"] = _file_digest(Path(scoring.reference))
    return _digest(decisive)


def _digest(values: dict[str, object]) -> str:
    text = json.dumps(values | {"numerics": NUMERICS_VERSION}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
