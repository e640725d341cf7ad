"""Turning a rejected setting into a message with its file, line, key and nearest valid choice."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from routelab.config.yaml_files import Document, Key, dotted
from routelab.errors import InputError

MAX_LISTED = 12
_EXPECTED = {
    "bool_type": "on or off",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text",
    "list_type": "a list, as in [a, b]",
    "dict_type": "a block of `key: value` lines",
    "model_type": "a block of `key: value` lines",
}


def nearest(word: str, choices: Iterable[str]) -> str:
    """Advice that names the choice closest to `word`, and all choices if they are few."""
    choices = list(choices)
    closest = difflib.get_close_matches(word[:100].lower(), choices, n=1, cutoff=0.3)
    advice = [f"Did you mean {closest[0]}?"] if closest else []
    if not closest or 1 < len(choices) <= MAX_LISTED:
        advice.append(f"The choices are {', '.join(choices[: 2 * MAX_LISTED])}.")
    return " ".join(advice)


def setting_keys(model: type[BaseModel]) -> list[str]:
    """The dotted key of every block and setting."""
    keys = []
    for name, field in model.model_fields.items():
        keys.append(name)
        if block := _block_class(field.annotation):
            keys += [f"{name}.{key}" for key in setting_keys(block)]
    return keys


def unknown_key(key: str, siblings: Iterable[str], everywhere: Iterable[str]) -> str:
    """Points to a setting of the same name in another block, or else to the nearest sibling."""
    name = key.rpartition(".")[2]
    elsewhere = [known for known in everywhere if known.rpartition(".")[2] == name]
    return "unknown key. " + (
        f"Did you mean {' or '.join(elsewhere)}?" if elsewhere else nearest(key, siblings)
    )


@contextmanager
def explaining(document: Document, model: type[BaseModel], elsewhere: Iterable[str] = ()) -> Iterator[None]:
    """Reword pydantic's objections to `document` as one InputError.

    `elsewhere` holds further keys that a misplaced one may have meant.
    """
    try:
        yield
    except ValidationError as error:
        problems = error.errors(include_url=False)[:MAX_LISTED]
        known = [*setting_keys(model), *elsewhere]
        lines = [str(document.error(*_explain(problem, model, known))) for problem in problems]
        raise InputError("\n".join(dict.fromkeys(lines))) from None


def _explain(problem: ErrorDetails, model: type[BaseModel], known: list[str]) -> tuple[Key, str]:
    key, kind = problem["loc"], problem["type"]
    given = "nothing" if problem["input"] is None else reprlib.repr(problem["input"])
    if kind == "extra_forbidden":
        return key, unknown_key(str(key[-1]), _owner(model, key).model_fields, known)
    if kind == "missing":
        return key, "this key is required"
    if kind == "literal_error":
        choices = map(str, _literals(_owner(model, key).model_fields[str(key[-1])].annotation))
        return key, f"{given} is not a choice. {nearest(str(problem['input']), choices)}"
    if kind == "value_error":
        cause = str(problem["ctx"]["error"])
        # A rule about several keys starts with the one to blame.
        blamed, _, rest = cause.partition(": ")
        return ((*key, *blamed.split(".")), rest) if dotted((*key, blamed)) in known else (key, cause)
    expected = f"expected {_EXPECTED[kind]}" if kind in _EXPECTED else problem["msg"].removeprefix("Input ")
    return key, f"{expected}, but got {given}"


def _block_class(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_block_class, get_args(annotation))), None)


def _literals(annotation: Any) -> list[object]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _literals(part)]


def _owner(model: type[BaseModel], key: Key) -> type[BaseModel]:
    """The class of the block that holds the key's last part."""
    for part in key[:-1]:
        if part in model.model_fields:
            model = _block_class(model.model_fields[str(part)].annotation) or model
    return model
