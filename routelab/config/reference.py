"""The settings reference and the editor's JSON Schema, both made from the settings classes."""

import json
from collections.abc import Iterator
from typing import Any

from routelab.config.arms import shown
from routelab.config.registry import NO_PLUGINS
from routelab.config.run import RunSettings
from routelab.config.schema import run_schema
from routelab.config.study import StudySettings

Schema = dict[str, Any]

# pydantic leaves the bounds of an optional Count under their own names.
_BOUNDS = {
    "minimum": "≥",
    "ge": "≥",
    "exclusiveMinimum": ">",
    "maximum": "≤",
    "le": "≤",
    "exclusiveMaximum": "<",
}
_TYPES = {"string": "text", "boolean": "on, off", "array": "list", "object": "block"}
_INTRODUCTION = f"""\
# Settings

`routelab settings` prints this page from the code. Run keys stand under `run:` in a study, and at the top of
a file for `routelab train`. Their defaults are those of [preset](models.md#presets) `pomo`.
A `budget` has one of its three keys, and is {RunSettings().budget.instances:,} instances by default.

For completion and checks in an editor with the YAML language server, run
`routelab settings --schema > study.schema.json` and start a study with
`# yaml-language-server: $schema=study.schema.json`.
"""


def settings_page() -> str:
    lines = [_INTRODUCTION]
    for title, model in (("Study keys", StudySettings), ("Run keys", run_schema(NO_PLUGINS))):
        lines += [f"## {title}\n", "| Key | Values | Default | Meaning |", "|---|---|---|---|"]
        for key, entry in _leaves(_inlined(model.model_json_schema())):
            default = f"`{shown(entry['default'])}`" if entry.get("default") not in (None, {}, []) else ""
            lines.append(f"| `{key}` | {_values(entry)} | {default} | {entry.get('description', '')} |")
        lines.append("")
    return "\n".join(lines).rstrip()


def editor_schema() -> str:
    """It takes what the reader takes: dotted keys, on and off, 25_600, and the names of plug-ins' parts."""
    run = _as_typed(_inlined(run_schema(NO_PLUGINS).model_json_schema()))
    study = _as_typed(_inlined(StudySettings.model_json_schema()))
    keys = study["properties"]
    keys["run"] = {"$ref": "#/definitions/run", "description": keys["run"]["description"]}
    keys["arms"] = {
        "additionalProperties": {"$ref": "#/definitions/run"},
        "description": keys["arms"]["description"],
    }
    keys["seeds"] = {"type": ["integer", "array", "object"], "description": keys["seeds"]["description"]}
    label = {"type": ["string", "number", "boolean", "object", "null"]}  # the reader takes all as text
    keys["labels"] = {"additionalProperties": label, "description": keys["labels"]["description"]}
    keys["extends"] = {"type": "string", "description": "Another study to start from."}
    dialect = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return json.dumps(dialect | study | {"definitions": {"run": run}}, indent=1)


def _inlined(schema: Schema) -> Schema:
    """Without references, titles or the alternative null."""

    def inline(entry: Schema) -> Schema:
        entry = {key: value for key, value in entry.items() if key not in ("title", "$defs", "required")}
        if options := [option for option in entry.pop("anyOf", []) if option.get("type") != "null"]:
            entry = (options[0] if len(options) == 1 else {"anyOf": list(map(inline, options))}) | entry
        if reference := entry.pop("$ref", None):
            entry = inline(schema["$defs"][reference.rpartition("/")[2]]) | entry
        if "properties" in entry:
            entry["properties"] = {name: inline(inner) for name, inner in entry["properties"].items()}
        return entry | ({"items": inline(entry["items"])} if "items" in entry else {})

    return inline(schema)


def _leaves(block: Schema, prefix: str = "") -> Iterator[tuple[str, Schema]]:
    for name, entry in block["properties"].items():
        if entry.get("properties"):
            yield from _leaves(entry, f"{prefix}{name}.")
        else:
            yield prefix + name, entry
            for option in entry.get("anyOf", []):
                if option.get("properties"):
                    yield from _leaves(option, f"{prefix}{name}.")
            if entry.get("items", {}).get("properties"):
                yield from _leaves(entry["items"], f"{prefix}{name}.N.")


def _values(entry: Schema) -> str:
    if "anyOf" in entry:
        return " or ".join(map(_values, entry["anyOf"]))
    if choices := entry.get("enum", [entry["const"]] if "const" in entry else []):
        return ", ".join(map(str, choices))
    kind = entry.get("type", "any")
    bounds = [f"{sign} {entry[bound]:,.12g}" for bound, sign in _BOUNDS.items() if bound in entry]
    return ", ".join([str(_TYPES.get(kind, kind)), *bounds])


def _as_typed(entry: Schema) -> Schema:
    entry = {key: value for key, value in entry.items() if key != "default"}
    if "items" in entry:
        entry["items"] = _as_typed(entry["items"])
    if entry.get("properties"):
        keys = {name: _as_typed(inner) for name, inner in entry["properties"].items()}
        dotted = {
            f"{name}.{key}": inner for name in keys for key, inner in keys[name].get("properties", {}).items()
        }
        return entry | {
            "type": ["object", "null"],
            "properties": keys | dotted,
            "patternProperties": {r"options\.": {}},
        }
    notes = {"description": entry.pop("description")} if "description" in entry else {}
    also: Schema = {"type": "null"}
    if "properties" in entry or "{arm:" in notes.get("description", ""):  # only the study knows their keys
        also = {"type": "object"}
    elif entry.get("type") == "boolean":
        also = {"enum": ["on", "off", "yes", "no"]}
    elif entry.get("type") in ("integer", "number"):
        also = {"type": ["string", "null"], "pattern": "^[0-9][0-9_.eE+-]*$"}
    elif "plug-in" in notes.get("description", ""):
        also = {"type": "string"}
    return notes | {"anyOf": [entry, also]}
