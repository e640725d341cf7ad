"""A study's `labels:`, the names that tables and figures show. No key depends on them."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, field_validator, model_validator

from routelab.config.base import Settings

MAX_LABEL = 200  # characters


class Label(Settings):
    text: str | None = None
    """Shown as typed in every format. By default the name itself."""
    latex: str | None = None
    """LaTeX source, written unescaped into .tex files. Figures draw its $...$ where Matplotlib can."""

    @model_validator(mode="before")
    @classmethod
    def _text_alone(cls, label: Any) -> Any:
        if not isinstance(label, str | Mapping | Label):
            raise ValueError("expected text, or {text: ..., latex: ...}")
        return {"text": label} if isinstance(label, str) else label

    @field_validator("text", "latex")
    @classmethod
    def _one_line(cls, text: str | None) -> str | None:
        if text is None or (text.strip() and len(text) <= MAX_LABEL and text.isprintable()):
            return text
        raise ValueError(
            f"expected 1 to {MAX_LABEL} printable characters. Write LaTeX in single quotes,"
            " since YAML reads \\t or \\a in double quotes as control characters"
        )

    @field_validator("latex")
    @classmethod
    def _fits_a_cell(cls, latex: str | None) -> str | None:
        bare = re.sub(r"\\.", "", latex or "")
        if special := re.search(r"[%&#]", bare):
            raise ValueError(f"a bare {special[0]} would break the table; write \\{special[0]}")
        braces = re.sub(r"[^{}]", "", bare)
        while "{}" in braces:
            braces = braces.replace("{}", "")
        if braces or bare.count("$") % 2 or bare.endswith("\\"):
            raise ValueError("a brace or a $ is not closed, or a backslash ends it")
        return latex


class Labels(BaseModel):
    """Each label under the name of what it stands for."""

    arms: dict[str, Label] = {}
    factors: dict[str, Label] = {}
    levels: dict[str, dict[str, Label]] = {}  # by factor, then level
    tests: dict[str, Label] = {}


def short_factor(factor: str, factors: Mapping[str, Any]) -> str:
    """`regret` for `model.regret`. Factors that end alike keep their whole key."""
    ending = factor.rpartition(".")[2]
    return ending if [other.rpartition(".")[2] for other in factors].count(ending) == 1 else factor
