"""Tables as spreadsheets save them: with any separator, rows above the header, and a locale's numbers."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

MAX_TITLE_ROWS = 50
_SEPARATORS = ",;\t|"
# By the decimal mark. Thousands may be grouped by the other mark, a space or an apostrophe.
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    header: Row  # as `column_name` spells it
    rows: list[Row]  # none is blank, and each is as long as the header
    separator: str


def column_name(cell: str) -> str:
    """x_coord for 'X-Coord. (km)'."""
    return re.sub(r"[\W_]+", "_", re.sub(r"[(\[].*", "", cell).lower()).strip("_")


def find_header(text: str, is_header: Callable[[list[str]], bool]) -> tuple[Row, str] | None:
    """The first row that is a header, and the separator that makes it one."""
    start = "".join(islice(io.StringIO(text, newline=""), MAX_TITLE_ROWS))[: csv.field_size_limit()]
    for separator in _SEPARATORS:
        for line, cells in _rows(start, separator):
            if is_header(names := [column_name(cell[:200]) for cell in cells]):
                return Row(line, names), separator
    return None


def read_table(text: str, is_header: Callable[[list[str]], bool]) -> Table | None:
    if not (found := find_header(text, is_header)):
        return None
    header, separator = found
    rows, width = [], len(header.cells)
    for line, cells in _rows(text, separator):
        is_comment = cells[:1] and cells[0].startswith("# ") and not any(cells[1:])
        if line > header.line and any(cells) and not is_comment:
            if any(cells[width:]):
                raise ValueError(
                    f"line {line} has {len(cells)} fields, and the header {width}; put quotes around a field"
                    f" that holds {separator!r}"
                )
            rows.append(Row(line, (cells + [""] * width)[:width]))
    return Table(header, rows, separator)


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield Row(reader.line_num, [cell.strip() for cell in cells])
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def read_numbers(cells: list[tuple[int, str, str]], separator: str) -> list[float]:
    """Cells of (line, column, text), by the one decimal mark that fits them all."""
    texts = [text.replace("\u2212", "-") for _, _, text in cells]
    fits = {mark: [bool(pattern.fullmatch(text)) for text in texts] for mark, pattern in _NUMBER.items()}
    readings = {
        mark: [float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")) for text in texts]
        for mark in _NUMBER
        if all(fits[mark])
    }
    if not readings:
        mark = max(fits, key=lambda mark: sum(fits[mark]))
        line, column, text = cells[fits[mark].index(False)]
        raise ValueError(f"line {line}: {column} is {text[:60]!r}, not a number such as 1234{mark}5")
    first, last = next(iter(readings.values())), [*readings.values()][-1]
    for (line, column, text), with_point, with_comma in zip(cells, first, last, strict=True):
        # Where commas separate the fields, a point is a decimal point.
        if with_point != with_comma and (separator != "," or "," in text):
            raise ValueError(
                f"line {line}: {column} is {text!r}, which may be {with_point:g} or {with_comma:g}; save the"
                " numbers without thousands separators, and with more or fewer than three decimals"
            )
    return first


def as_text(cell: str) -> str:
    """With a leading apostrophe, if a spreadsheet would run it as a formula."""
    return re.sub(r"^(?=\s*[=+@-])", "'", cell)
