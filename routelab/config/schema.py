"""The run settings as users may write them now: with the names and options of the plug-ins in use."""

from copy import copy
from functools import lru_cache
from typing import Any, Literal

from pydantic import Field, create_model

from routelab.config.base import Settings
from routelab.config.parts import KINDS, Plugin, parts_of
from routelab.config.plugin_files import plugins_in_use
from routelab.config.run import RunSettings


def run_schema() -> type[RunSettings]:
    return _schema(plugins_in_use())


@lru_cache(maxsize=1)
def _schema(plugins: tuple[Plugin, ...]) -> type[RunSettings]:
    blocks: dict[str, Any] = {}
    for block in dict.fromkeys(block for block, _ in KINDS.values()):
        base: Any = RunSettings.model_fields[block].annotation
        keys = {kind: key for kind, (owner, key) in KINDS.items() if owner == block}
        own: dict[str, Any] = {
            name: (part.settings, part.settings())
            for kind in keys
            for name, part in parts_of(kind).items()
            if part.settings
        }
        options = create_model("Options", __base__=Settings, **own)
        fields: dict[str, Any] = {
            "options": (options, Field(options(), description=base.model_fields["options"].description))
        }
        for kind, key in keys.items():
            if kind != "query_term":  # a sum of names
                fields[key] = (Literal[tuple(parts_of(kind))], copy(base.model_fields[key]))
        typed = create_model(base.__name__, __base__=base, **fields)
        blocks[block] = (typed, typed())
    return create_model("RunSettings", __base__=RunSettings, **blocks)
