"""A table of text cells, which every output format shows, and the numbers in its cells."""

import math
from collections.abc import Callable, Iterable

from pydantic import BaseModel, SkipValidation

NOTHING = "n/a"


class TextTable(BaseModel):
    # Validation would turn RichText into str.
    title: SkipValidation[str]
    columns: SkipValidation[list[str]]
    align: str  # l or r for each column
    rows: SkipValidation[list[list[str]]]
    notes: SkipValidation[list[str]] = []
    best: int | None = None  # the row to set in bold
    best_cells: list[tuple[int, int]] = []  # or single cells, as (row, column)
    name_columns: int = 0  # of a table that may be cut into bands: the first columns, which each repeats

    def is_best(self, row: int, column: int) -> bool:
        return row == self.best or (row, column) in self.best_cells

    def with_columns(self, kept: list[int]) -> "TextTable":
        return self.model_copy(
            update={
                "columns": [self.columns[column] for column in kept],
                "align": "".join(self.align[column] for column in kept),
                "rows": [[row[column] for column in kept] for row in self.rows],
                "best_cells": [
                    (row, kept.index(column)) for row, column in self.best_cells if column in kept
                ],
            }
        )

    def widths(self, length: Callable[[str], int] = len) -> list[int]:
        """In characters, with the space between columns."""
        return [max(map(length, cells)) + 2 for cells in zip(self.columns, *self.rows, strict=True)]

    def bands(self, width: int, length: Callable[[str], int] = len, least: int = 1) -> list["TextTable"]:
        """As few tables as fit in `width` characters, or have only `least` columns beside the names."""
        names, widths = self.name_columns, self.widths(length)
        if not names or sum(widths) <= width:
            return [self]
        # In LaTeX the bands share their columns, so each is as wide as the widest.
        others = range(names, len(widths))
        fitting = max(least, (width - sum(widths[:names])) // max(widths[names:]))
        size = math.ceil(len(others) / math.ceil(len(others) / fitting))  # bands of about one size
        starts = range(0, len(others), size)
        return [self.with_columns([*range(names), *others[start : start + size]]) for start in starts]


def decimals(values: Iterable[float | None], least: int = 2) -> int:
    """Places after the point that show two digits of the largest value."""
    largest = max((abs(value) for value in values if value), default=1.0)
    return min(6, max(least, 1 - math.floor(math.log10(largest))))


def number(value: float | None, form: str) -> str:
    return NOTHING if value is None else format(value, form)


def seconds(value: float | None) -> str:
    return number(value, ",.0f" if value and value >= 10 else ".1f")


def with_interval(
    value: float | None, low: float | None, high: float | None, places: int | None = None
) -> str:
    form = f"+.{places or decimals([value, low, high])}f"
    return number(value, form) + ("" if low is None else f" [{low:{form}}, {high:{form}}]")


def p_text(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else number(value, ".3f")
