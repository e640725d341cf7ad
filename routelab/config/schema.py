"""The run settings as users may write them: with the names and options of a registry's parts."""

from copy import copy
from functools import lru_cache
from typing import Any, Literal

from pydantic import Field, create_model

from routelab.config.base import Settings
from routelab.config.parts import KINDS
from routelab.config.registry import Registry
from routelab.config.run import RunSettings


@lru_cache(maxsize=4)
def run_schema(registry: Registry) -> type[RunSettings]:
    blocks: dict[str, Any] = {}
    for block in dict.fromkeys(block for block, _ in KINDS.values()):
        base: Any = RunSettings.model_fields[block].annotation
        keys = {kind: key for kind, (owner, key) in KINDS.items() if owner == block}
        own: dict[str, Any] = {
            name: (part.settings, part.settings())
            for kind in keys
            for name, part in registry.parts_of(kind).items()
            if part.settings
        }
        options = create_model("Options", __base__=Settings, **own)
        fields: dict[str, Any] = {
            "options": (options, Field(options(), description=base.model_fields["options"].description))
        }
        for kind, key in keys.items():
            if kind != "query_term":  # a sum of names
                fields[key] = (Literal[tuple(registry.parts_of(kind))], copy(base.model_fields[key]))
        typed = create_model(base.__name__, __base__=base, **fields)
        blocks[block] = (typed, typed())
    return create_model("RunSettings", __base__=RunSettings, **blocks)
